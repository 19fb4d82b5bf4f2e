# From tables to calls to scores to one report, for the data sets in datasets/.

import json

from datasets import choose_datasets

import modcall

TABLES = RESULTS / "tables" / modcall.__version__ / "{chemistry}" / "{mod}"
TARGET = RESULTS / "report.html"
WORK = RESULTS / "{dataset}"
try:
    DATASETS = choose_datasets(str(config.get("dataset") or ""))
except ModcallError as error:
    raise WorkflowError(str(error)) from None


wildcard_constraints:
    chemistry=r"[^/]+",
    mod=r"[^/]+",
    dataset=r"[^/]+",
    sample=r"[^/]+",
    table=r"[^/]+",
    fold=r"[01]",
    part=r"\d+",
    panel=r"\d+",


def at(pattern, **values):
    """A path with some of its wildcards filled in."""
    return expand(str(pattern), allow_missing=True, **values)[0]


include: "inputs.smk"
include: "tables.smk"
include: "calls.smk"
include: "scores.smk"
include: "scan.smk"


rule report:
    input:
        panels=[
            at(rules.score.output[0], dataset=name, panel=panel)
            for name, dataset in DATASETS.items()
            for panel in range(len(dataset.panels))
        ],
        page=[SCRIPTS / name for name in ("report.py", "report.html", "charts.py")],
    output:
        TARGET,
    localrule: True
    threads: 1
    resources:
        **needs(minutes=10),
    shell:
        "{PYTHON:q} {SCRIPTS:q}/report.py {output:q} {input.panels:q}"


onstart:
    for dataset in DATASETS.values():
        if dataset.size:
            print(f"{dataset.name}: {dataset.size}", file=sys.stderr)


onsuccess:
    if TARGET.exists():
        print(f"The report is {TARGET}", file=sys.stderr)
