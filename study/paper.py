"""Landmarks of the paper's curves, model-read off its figures and good to a few per cent.

Kapil and Upla, "TGO-III: Semantic Geometry Observatory", 2026, doi 10.13140/RG.2.2.26440.07689.
"""

# By epoch. The probe's curve is the mean of layers; the others are of `final`.
OVER_TRAINING = {
    "probe_accuracy": {1: 0.07, 10: 0.13, 20: 0.19, 50: 0.23, 100: 0.27},
    "fisher_ratio": {1: 0.49, 20: 0.45, 35: 0.38, 50: 0.40, 70: 0.45, 90: 0.55, 100: 0.55},
    "centroid_distance": {1: 4.8, 4: 3.7, 10: 4.3, 20: 5.2, 35: 5.4, 50: 5.1, 100: 5.4},
    "local_pca_rank": {1: 6.2, 4: 7.5, 8: 8.0, 16: 8.1, 50: 7.7, 80: 6.7, 100: 6.3},
}
# By block, after the last epoch. Block 13 is `final`.
OVER_DEPTH = {
    "probe_accuracy": {1: 0.12, 4: 0.20, 7: 0.25, 10: 0.38, 12: 0.57, 13: 0.61},
    "fisher_ratio": {1: 0.35, 6: 0.26, 9: 0.29, 10: 0.39, 11: 0.91, 12: 1.59, 13: 0.55},
}
