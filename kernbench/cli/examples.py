"""What `--help` shows below each command's options."""

from kernbench.suite import bundled

START = """
kernbench train smoke      # a first table, in a minute
kernbench methods          # what SO, SRIP and EADK stand for
kernbench train --help     # each command has examples
"""
BY_COMMAND = {
    "init": """
        kernbench init photos/ > photos.yaml
    """,
    "train": """
        kernbench train smoke
        kernbench train smoke --methods base,eadk --set 'seeds=[0,1,2]'
        kernbench train cifar100 --dry-run
    """,
    "evaluate": """
        kernbench evaluate runs/smoke
        kernbench evaluate runs/smoke --measures ece,nll
    """,
    "compare": """
        kernbench compare runs/smoke --plot smoke.png
        kernbench compare runs/smoke --metric ece
        kernbench compare runs/smoke --columns method,top1,ece --format latex
    """,
    "tune": """
        kernbench tune smoke --methods base,eadk --trials 3
        kernbench train runs/smoke-tune/tuned.yaml
    """,
    "status": """
        kernbench status runs/smoke
    """,
    "time": """
        kernbench time --shapes 512x512 --engine both
        kernbench time --model resnet8 --methods so,eadk,oni
    """,
    "disperse": """
        kernbench disperse --points 12 --plot sphere.png
        kernbench disperse --best --points 13
    """,
    "check": """
        kernbench check
        kernbench check --methods mst,ph0 --shapes 64x64
    """,
    "inspect": """
        kernbench inspect runs/smoke/resnet8-eadk-*
        kernbench inspect runs/smoke/*-base-* runs/smoke/*-ocnn-* --plot filters.png
    """,
    "methods": """
        kernbench methods --methods so,eadk
    """,
}


def start() -> str:
    return _block("Start with:", START.splitlines())


def epilog(command: str) -> str:
    text = _block("Examples:", BY_COMMAND[command].splitlines())
    if command in ("train", "tune"):
        suites = [f"{name:<14} {bundled.summary(path)}" for name, path in bundled.paths().items()]
        return f"{_block('Bundled suites:', suites)}\n\n{text}"
    return text


def _block(heading: str, lines: list[str]) -> str:
    """click keeps the line breaks of a paragraph that opens with a backspace."""
    return "\n".join(["\b", heading, *(f"  {line.strip()}" for line in lines if line.strip())])
