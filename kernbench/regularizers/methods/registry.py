"""The methods by name: the built-in ones, and those that users register."""

from kernbench.errors import InputError, unknown
from kernbench.regularizers import formulas
from kernbench.regularizers.heads import angles, lengths, orthogonality, spectral
from kernbench.regularizers.methods.method import Method

BUILT_IN = (
    Method("so", formulas.so, orthogonality.so, "Bae (2022), eq. 2.7"),
    Method("dso", formulas.dso, orthogonality.dso, "Bae (2022), eq. 2.10"),
    Method("mc", formulas.mc, orthogonality.mc, "Bae (2022), eq. 2.12"),
    Method("srip", formulas.srip, spectral.srip, "Bansal et al. (2018); Bae (2022), eq. 2.19"),
    Method("ocnn", formulas.ocnn, orthogonality.ocnn, "Wang et al. (2019); Bae (2022), eq. 2.20"),
    Method("ph0", formulas.ph0, lengths.ph0, "Bae (2022), eq. 3.20", on_host=True),
    Method("mst", formulas.mst, lengths.mst, "Bae (2022), eq. 3.22"),
    Method("eadk", formulas.eadk, angles.eadk, "Bae (2022), eq. 4.19"),
    Method("eadc", formulas.eadc, angles.eadc, "Bae (2022), eq. 4.23"),
    Method("mma", formulas.mma, angles.mma, "Wang et al. (NeurIPS 2020)"),
    Method("mhe", formulas.mhe, angles.mhe, "Liu et al. (NeurIPS 2018)"),
)

METHODS = {method.name: method for method in BUILT_IN}


def find(name: str) -> Method:
    """The method of this name, in any letter case."""
    key = name.strip().lower()
    if key not in METHODS and key not in everything():
        raise InputError(unknown("method", name, METHODS))
    return METHODS[key]


def everything() -> dict[str, Method]:
    """All methods, including those of installed packages."""
    from kernbench.regularizers.methods.plugins import load_entry_points

    load_entry_points()
    return METHODS
