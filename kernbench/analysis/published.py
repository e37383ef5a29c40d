"""The figures of Bae (2022), Tables 5.5 to 5.10, and which stored runs they may stand beside."""

from kernbench.analysis.groups import Group
from kernbench.regularizers.names import USUAL_OPTIONS
from kernbench.runs.settings import WRITTEN, Settings
from kernbench.suite import recipe

_CELLS = [(d, f"resnet{depth}") for d in ("cifar10", "cifar100") for depth in (18, 34, 50, 101)]
_CELLS += [(d, "wrn-28-10") for d in ("cifar10", "cifar100", "svhn")]
_TOP1 = {
    "base": (94.46, 95.06, 94.57, 95.28, 74.84, 76.39, 75.51, 77.25, 95.83, 79.53, 96.86),
    "so": (94.19, 94.43, 93.93, 94.02, 74.94, 75.48, 74.75, 75.98, 95.63, 78.89, 96.88),
    "dso": (94.67, 94.87, 95.43, 95.04, 75.86, 76.72, 77.26, 78.75, 95.87, 79.87, 97.08),
    "srip": (92.87, 94.68, 94.89, 94.88, 74.69, 75.79, 75.37, 77.06, 95.91, 79.49, 96.98),
    "ocnn": (95.00, 94.89, 94.76, 94.96, 75.86, 77.12, 76.91, 78.27, 95.93, 79.65, 96.98),
    "mst": (93.28, 93.71, 92.94, None, 74.79, 74.85, 72.51, None, None, None, None),
    "eadk": (94.76, 94.91, 95.20, 95.35, 76.51, 76.99, 77.79, 78.61, 95.77, 79.66, 97.02),
    "eadc": (94.97, 94.89, 95.06, 95.04, 76.37, 77.54, 77.60, 78.78, 95.73, 79.67, 97.02),
}
_TIME = {
    "base": (1.0,) * 11,
    "so": (1.14, 1.13, 1.03, 1.04, 1.14, 1.14, 1.04, 1.03, 1.07, 1.08, 1.06),
    "dso": (8.43, 9.34, 3.64, 3.85, 8.86, 9.39, 3.67, 3.08, 9.48, 9.55, 4.94),
    "srip": (4.84, 4.72, 2.09, 2.11, 3.93, 4.68, 2.20, 2.11, 4.85, 4.89, 2.84),
    "ocnn": (1.90, 1.92, 1.23, 1.26, 1.89, 1.95, 1.23, 1.26, 2.07, 2.21, 1.65),
    "mst": (5.78, 5.33, 2.24, None, 5.73, 5.36, 2.26, None, None, None, None),
    "eadk": (1.28, 1.27, 1.07, 1.10, 1.25, 1.28, 1.07, 1.10, 1.13, 1.13, 1.09),
    "eadc": (3.51, 3.74, 1.62, 1.78, 3.53, 3.66, 1.71, 1.82, 3.89, 3.56, 2.32),
}
# ResNet-18 on CIFAR-100, by layers and ratio: (eadk, eadc).
_ABLATIONS = {
    ("linear", 0.1): (74.41, 75.04),
    ("pointwise", 0.1): (74.86, 73.02),
    ("linear+pointwise", 0.1): (74.81, 74.43),
    ("conv+pointwise", 0.1): (76.57, 75.79),
    ("conv+linear+pointwise", 0.1): (76.19, 75.82),
    ("conv", 0.01): (75.86, 76.17),
    ("conv", 0.02): (76.03, 76.25),
    ("conv", 0.05): (75.81, 75.90),
    ("conv", 0.2): (76.25, 75.98),
    ("conv", 0.5): (76.16, 75.70),
    ("conv", 1.0): (76.23, None),
}
_FREE = {"engine", "precision", "layers"}  # the first two change only rounding, and the last picks the cell


def published(found: Group) -> tuple[float | None, float | None]:
    """The thesis's top-1 and relative epoch time for the group's settings; None where it has no such cell."""
    settings = found.settings
    method, cell = settings.method, (found.dataset, settings.model)
    if method in _TOP1 and cell in _CELLS and _follows_recipe(found.dataset, settings):
        choice = "+".join(settings.layers) or "conv", settings.options.get("ratio", 0.1)
        if choice == ("conv", 0.1):
            return _TOP1[method][_CELLS.index(cell)], _TIME[method][_CELLS.index(cell)]
        if cell == ("cifar100", "resnet18") and method in ("eadk", "eadc"):
            eadk, eadc = _ABLATIONS.get(choice, (None, None))
            return eadk if method == "eadk" else eadc, None
    return None, None


def _follows_recipe(dataset: str, settings: Settings) -> bool:
    wanted = recipe.defaults(settings.method) | recipe.thesis().methods[settings.method]
    if settings.engine is None:
        wanted["coefficient"] = WRITTEN["coefficient"].idle
    if settings.model.startswith("wrn"):
        wanted["batch_size"] = 128
    differing = {name for name in WRITTEN if getattr(settings, name) != wanted[name]}
    return (
        settings.data.endswith(f":{dataset}")  # the built-in dataset, not a file of that name
        and not (settings.pretrained or settings.image_size)
        and differing <= _FREE
        and all(value == USUAL_OPTIONS.get(key) for key, value in settings.options.items() if key != "ratio")
    )
