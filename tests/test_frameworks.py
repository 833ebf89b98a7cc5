"""Callbacks and logging, with the real Lightning, transformers, DVCLive and TensorBoard."""

import lightning
import pandas as pd
import pytest
import timm
import torch
import transformers as hf
from dvclive import Live
from support import command, image_folder
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

import tgo

pytestmark = pytest.mark.usefixtures("elsewhere")
IMAGES = torch.randn(24, 3, 32, 32, generator=torch.Generator().manual_seed(0))
PAIRS = [(image + label % 3, label % 3) for label, image in enumerate(IMAGES)]
FISHER = {"metrics": ["fisher_ratio"]}


def final(seen):
    return seen.table.query("layer == 'final'").set_index("epoch").value


class Classifier(lightning.LightningModule):
    def __init__(self, rate=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.net = timm.create_model("test_resnet", num_classes=3)
        self.loss = torch.nn.CrossEntropyLoss(torch.ones(3))

    def training_step(self, batch):
        return self.loss(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate)


@pytest.mark.filterwarnings("ignore:The number of training batches", "ignore:Checkpoint directory")
def test_lightning_is_recorded_resumed_and_logged_and_its_checkpoints_open(tmp_path):
    def fit(epochs, **options):
        callback = tgo.LightningCallback(DataLoader(PAIRS, 8), out="run", **FISHER)
        saver = lightning.pytorch.callbacks.ModelCheckpoint("saved", save_top_k=-1)
        logger = lightning.pytorch.loggers.CSVLogger("logs", version=epochs)
        trainer = lightning.Trainer(
            max_epochs=epochs, callbacks=[callback, saver], logger=logger, accelerator="cpu"
        )
        trainer.fit(model := Classifier(), DataLoader(PAIRS, 8, shuffle=True), **options)
        return callback.seen, model

    fit(2)
    seen, model = fit(3, ckpt_path="saved/epoch=1-step=6.ckpt")
    assert final(seen).index.tolist() == [0, 1, 2, 3]
    now = tgo.observe_model(model.net, DataLoader(PAIRS, 8), **FISHER).table.value.iloc[-1]
    logged = pd.read_csv("logs/lightning_logs/version_3/metrics.csv")["tgo/fisher_ratio/final"]
    assert final(seen)[3] == pytest.approx(now) == logged.item()

    image_folder(tmp_path / "images")
    model = ["test_resnet", "--image-size", 32, "--checkpoints", "saved", "--images", "images"]
    output = command(
        "observe", *model, "--out", "out", "--figures", "none", "--metric", "fisher_ratio"
    )
    assert "Weights: state_dict.net." in output
    assert final(tgo.load("out")).index.tolist() == [1, 2, 3]


def test_transformers_trainer_is_recorded_and_logged():
    config = hf.ViTConfig(image_size=32, hidden_size=12, num_hidden_layers=2, num_labels=3)
    rows = [{"pixel_values": image, "labels": label} for image, label in PAIRS]
    callback = tgo.TransformersCallback(DataLoader(rows, 8), every=2, **FISHER)
    arguments = hf.TrainingArguments("saved", num_train_epochs=3, use_cpu=True, report_to="none")
    trainer = hf.Trainer(
        hf.ViTForImageClassification(config), arguments, train_dataset=rows, callbacks=[callback]
    )
    trainer.train()
    logged = {
        row["epoch"]: row["tgo/fisher_ratio/final"]
        for row in trainer.state.log_history
        if "tgo/fisher_ratio/final" in row
    }
    assert final(callback.seen).to_dict() == logged
    assert list(logged) == [0, 2, 3]


def test_dvclive_and_tensorboard_get_each_epochs_values():
    model = timm.create_model("test_resnet")
    with Live("live", save_dvc_exp=False, dvcyaml=None) as live, SummaryWriter("board") as board:
        recorders = [
            tgo.Recorder(model, DataLoader(PAIRS, 8), log=log, **FISHER) for log in (live, board)
        ]
        for epoch in (0, 1):
            model.conv1[0].reset_parameters()
            for recorder in recorders:
                recorder.record(epoch)
            live.next_step()
    expected = pytest.approx(final(recorders[0].finish()).to_dict())
    table = pd.read_csv("live/plots/metrics/tgo/fisher_ratio/final.tsv", sep="\t")
    assert table.set_index("step").final.to_dict() == expected
    events = EventAccumulator("board").Reload().Scalars("tgo/fisher_ratio/final")
    assert {event.step: event.value for event in events} == expected
