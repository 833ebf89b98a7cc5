// Label conflicts, doubtful labels, outliers and copies.

import { byId, figure, html, refill } from "tgo/dom.js";
import { gallery } from "tgo/pictures.js";
import { currentView } from "tgo/run.js";
import { watch } from "tgo/state.js";

export function showGalleries() {
  watch(["view"], () => {
    const { images, counts, projection } = currentView();
    /** @param {"doubt" | "outlier"} score */
    const highest = (score) =>
      images
        .filter((photo) => photo[score] !== undefined)
        .sort((a, b) => (b[score] ?? 0) - (a[score] ?? 0));
    const cards = [
      card(
        "conflicts",
        `Label conflicts (${counts.conflicts})`,
        "Each is the same image as one with another label.",
        images.filter((photo) => photo.conflict !== undefined),
        (photo) => photo.conflict ?? "",
      ),
      card(
        "doubtful",
        "The most doubtful labels",
        `Doubt is the estimated chance that the label is wrong. It is above one half for ${counts.suspects}. A hard image can look the same, so check them by eye.`,
        highest("doubt").filter((photo) => photo.predicted !== photo.label),
        (photo) => `Doubt: ${photo.doubt?.toFixed(2)}`,
      ),
      card(
        "outliers",
        "The most unusual images",
        "The score is an image's distance to its nearest neighbours. That of a usual image is 1.",
        highest("outlier"),
        (photo) => `Score: ${figure(photo.outlier)}`,
      ),
      card(
        "copies",
        `Copies (${counts.copies})`,
        "Each shows the same as another image, and is in no metric.",
        images.filter((photo) => photo.copyOf !== undefined),
        (photo) => `Copy of ${photo.copyOf}`,
      ),
    ];
    refill(byId("galleries"), cards);
    byId("images").hidden = !projection && !cards.some(Boolean);
  });
}

/**
 * @param {string} id
 * @param {string} title
 * @param {string} about
 * @param {Photo[]} photos
 * @param {(photo: Photo) => string} remark
 */
function card(id, title, about, photos, remark) {
  return (
    photos.length > 0 &&
    html(
      "div",
      { class: "card", id },
      html("h3", {}, title),
      html("p", { class: "quiet" }, about),
      gallery(photos, remark),
    )
  );
}
