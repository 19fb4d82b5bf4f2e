# Calling all samples of a data set together, and comparing two conditions: `snakemake comparisons`.

import csv

EXPERIMENT = WORK / "_experiment"


def sheet_rows(wildcards):
    dataset = DATASETS[wildcards.dataset]
    return [
        [name, sample.condition, *(str(Path(own[key]).absolute()) for key in ("reads", "bam"))]
        for name, sample in dataset.samples.items()
        for own in [sample_inputs(dataset, name)]
    ]


def experiment_inputs(wildcards):
    """The sheet names each sample's files, so that only the shared ones become options."""
    dataset = DATASETS[wildcards.dataset]
    each = [sample_inputs(dataset, name) for name in dataset.samples]
    shared = {key: each[0][key] for key in ("reference", "sites") if key in each[0]}
    shared["sample_sheet"] = at(rules.sample_sheet.output[0], dataset=dataset.name)
    return shared, [own[key] for own in each for key in ("reads", "bam")]


def experiment_options(wildcards):
    dataset = DATASETS[wildcards.dataset]
    return [
        *as_options(experiment_inputs(wildcards)[0]),
        *site_options(dataset),
        *("--mod", dataset.mod, "--threshold", str(dataset.threshold)),
    ]


def experiment_files(wildcards):
    shared, own = experiment_inputs(wildcards)
    return [*shared.values(), *own]


def experiment_calls(wildcards):
    is_split = DATASETS[wildcards.dataset].parts > 1
    return (rules.merge_experiment if is_split else rules.call_experiment).output[0]


rule sample_sheet:
    output:
        EXPERIMENT / "samples.csv",
    params:
        rows=sheet_rows,
    localrule: True
    run:
        with open(output[0], "w", newline="", encoding="utf-8") as sheet:
            csv.writer(sheet).writerows([["sample", "condition", "reads", "bam"], *params.rows])


rule call_experiment:
    input:
        experiment_files,
    output:
        directory(EXPERIMENT / "samples"),
    params:
        options=experiment_options,
    threads: 8
    resources:
        mem_mb=lambda wildcards, threads: 1000 + 500 * threads,
    shell:
        "{MODCALL} call {params.options:q} --threads {threads} --quiet -o {output:q}"


rule call_experiment_part:
    input:
        experiment_files,
        regions=lambda wildcards: at(
            rules.split.output[0], sample=next(iter(DATASETS[wildcards.dataset].samples))
        ),
    output:
        temp(directory(EXPERIMENT / "sample_parts/{part}")),
    params:
        options=experiment_options,
    threads: 8
    resources:
        mem_mb=lambda wildcards, threads: 1000 + 500 * threads,
    shell:
        "set -f; {MODCALL} call {params.options:q} $(cat {input.regions:q}/{wildcards.part})"
        " --allow-empty --threads {threads} --quiet -o {output:q}"


rule merge_experiment:
    input:
        lambda wildcards: expand(
            rules.call_experiment_part.output[0],
            part=range(DATASETS[wildcards.dataset].parts),
            **wildcards,
        ),
    output:
        directory(EXPERIMENT / "merged_samples"),
    threads: 8
    shell:
        "{MODCALL} merge {input:q} --threads {threads} --quiet -o {output:q}"


rule compare:
    input:
        experiment_calls,
    output:
        directory(EXPERIMENT / "compared"),
    params:
        between=setting("between"),
    threads: 8
    resources:
        mem_mb=lambda wildcards, threads: 1000 + 500 * threads,
    shell:
        "{MODCALL} compare {input:q} --between {params.between:q} --threads {threads} --quiet"
        " -o {output:q}"


rule comparisons:
    input:
        [at(rules.compare.output[0], dataset=name) for name, one in DATASETS.items() if one.between],
    localrule: True
