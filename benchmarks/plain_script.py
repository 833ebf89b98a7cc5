"""What people write without tgo, a probe per layer: python plain_script.py MODEL FOLDER"""

import sys
from collections import defaultdict

import timm
import torch
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision.datasets import ImageFolder

model = timm.create_model(sys.argv[1], pretrained=True).eval()
images = ImageFolder(
    sys.argv[2], timm.data.create_transform(**timm.data.resolve_model_data_config(model))
)
features = defaultdict(list)


def keep(module, _inputs, output):
    features[module].append(output[:, 0].clone() if output.ndim == 3 else output.mean((2, 3)))


for layer in model.feature_info:
    model.get_submodule(layer["module"]).register_forward_hook(keep)
with torch.no_grad():
    for batch, _ in torch.utils.data.DataLoader(images, 32):
        model(batch)
for parts in features.values():
    probe = make_pipeline(StandardScaler(), RidgeClassifierCV([1, 10, 100, 1000]))
    print(cross_val_score(probe, torch.cat(parts).numpy(), images.targets).mean())
