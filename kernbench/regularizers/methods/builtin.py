"""The built-in methods, each with its own rules."""

from collections.abc import Sequence

from kernbench.errors import InputError
from kernbench.regularizers import formulas, rivals
from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.heads import angles, lengths, orthogonality, spectral
from kernbench.regularizers.methods.method import Method, Options, Penalty
from kernbench.regularizers.names import BASE
from kernbench.regularizers.target import reachable_angle


def _columns_need_stride_1(options: Options, layouts: Sequence[Layout]) -> None:
    if options["side"] == "columns" and any(max(layout.stride) > 1 for layout in layouts):
        raise InputError("side 'columns' is defined at stride 1 only. Use 'rows' for strided layers.")


def _lines_part_by_90_degrees(options: Options, layouts: Sequence[Layout]) -> None:
    angle = options["target_angle"]
    if angle != "auto" and angle > 90 and options.get("antipodal", True):
        raise InputError(f"lines are at most 90° apart. Lower target_angle from {angle:g}.")


def _auto_target(options: Options, size: tuple[int, int]) -> Options:
    if options["target_angle"] != "auto":
        return options
    return options | {"target_angle": reachable_angle(*size, options.get("antipodal", True))}


BUILT_IN = (
    Method(BASE, "plain training"),
    Method("so", "Bae (2022), eq. 2.7", Penalty(formulas.so, orthogonality.so), title="soft orthogonality"),
    Method("dso", "Bae (2022), eq. 2.10", Penalty(formulas.dso, orthogonality.dso), title="double soft orthogonality"),
    Method(
        "mc",
        "Bae (2022), eq. 2.12",
        Penalty(formulas.mc, orthogonality.mc, by_filters=True, extremal=True),
        title="mutual coherence",
    ),
    Method(
        "srip",
        "Bansal et al. (2018); Bae (2022), eq. 2.19",
        Penalty(formulas.srip, spectral.srip, by_filters=True, extremal=True),
        title="spectral restricted isometry property",
    ),
    Method(
        "ocnn",
        "Wang et al. (2019); Bae (2022), eq. 2.20",
        Penalty(formulas.ocnn, orthogonality.ocnn, by_shifts=True),
        rules=_columns_need_stride_1,
        title="orthogonal convolutional neural network",
    ),
    Method(
        "ph0",
        "Bae (2022), eq. 3.20",
        Penalty(formulas.ph0, lengths.ph0, on_host=True, by_filters=True, extremal=True),
        title="0-dimensional persistent homology",
    ),
    Method(
        "mst",
        "Bae (2022), eq. 3.22",
        Penalty(formulas.mst, lengths.mst, by_filters=True, extremal=True),
        title="minimum spanning tree",
    ),
    Method(
        "eadk",
        "Bae (2022), eq. 4.19",
        Penalty(formulas.eadk, angles.eadk, by_filters=True, for_size=_auto_target),
        rules=_lines_part_by_90_degrees,
        title="evenly angle dispersing for the kernel matrix",
    ),
    Method(
        "eadc",
        "Bae (2022), eq. 4.23",
        Penalty(formulas.eadc, angles.eadc, by_shifts=True, for_size=_auto_target),
        rules=_lines_part_by_90_degrees,
        title="evenly angle dispersing for the convolution matrix",
    ),
    Method(
        "mma",
        "Wang et al. (NeurIPS 2020)",
        Penalty(formulas.mma, angles.mma, by_filters=True, angles_only=True),
        title="maximising the minimal angles",
    ),
    Method(
        "mhe",
        "Liu et al. (NeurIPS 2018)",
        Penalty(formulas.mhe, angles.mhe, by_filters=True, angles_only=True),
        title="minimum hyperspherical energy",
    ),
    Method(
        "orthoreg",
        "Rodríguez et al. (ICLR 2017)",
        Penalty(formulas.orthoreg, angles.orthoreg, by_filters=True, angles_only=True),
        title="locally constrained decorrelation",
    ),
    Method(
        "orthogonal-init",
        "Saxe et al. (ICLR 2014)",
        before_training=rivals.orthogonal_start,
        tuned="gain",
        title="orthogonal initialisation",
    ),
    Method(
        "spectral-norm",
        "Miyato et al. (ICLR 2018)",
        before_training=rivals.spectral_norm,
        title="spectral normalisation",
    ),
    Method(
        "weight-standardization",
        "Qiao et al. (2019)",
        before_training=rivals.weight_standardization,
        title="weight standardisation",
    ),
    Method(
        "oni",
        "Huang et al. (CVPR 2020)",
        before_training=rivals.oni,
        tuned="rounds",
        title="orthogonalisation by Newton's iteration",
    ),
    Method(
        "svb",
        "Jia et al. (CVPR 2017)",
        before_training=rivals.unit_start,
        before_epoch=rivals.bound_singular_values,
        tuned="epsilon",
        title="singular value bounding",
    ),
)
