from kernbench.cli import options
from kernbench.cli.compare import Folders, chosen
from kernbench.report.formats import Format, show
from kernbench.report.runs import runs_table
from kernbench.runs import store


def status(
    folders: Folders,
    methods: options.Methods = None,
    form: options.FormatOption = Format.table,
    device: options.UnusedDevice = "auto",
    plugins: options.UnusedPlugins = None,
) -> None:
    """Show how far each stored run has come, as of its last checkpoint."""
    show(runs_table(chosen(store.scan(folders), methods)), form)
