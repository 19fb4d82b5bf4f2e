# Scanning for sites and motifs, in one job or split by region and merged: `snakemake scans`.


def scan_inputs(wildcards):
    """All reads count, whatever sites the data set names."""
    given = inputs_of(wildcards)
    control = control_inputs(DATASETS[wildcards.dataset], wildcards.sample)
    return {name: given[name] for name in ("reads", "reference", "bam")} | control


def scan_options(wildcards):
    return [*as_options(scan_inputs(wildcards)), "--chemistry", setting("chemistry")(wildcards)]


rule scan:
    input:
        unpack(scan_inputs),
    output:
        directory(WORK / "{sample}/scan"),
    params:
        options=scan_options,
    threads: 8
    resources:
        **needs(minutes=30, megabytes=1500, thread_minutes=4800),
    shell:
        "{MODCALL} scan {params.options:q} --threads {threads} --quiet -o {output:q}"


rule scan_part:
    input:
        unpack(scan_inputs),
        regions=rules.split.output[0],
    output:
        temp(directory(WORK / "{sample}/scan_parts/{part}")),
    params:
        options=scan_options,
    threads: 8
    resources:
        **needs(minutes=30, megabytes=1500, thread_minutes=720),
    shell:
        "set -f; {MODCALL} scan {params.options:q} $(cat {input.regions:q}/{wildcards.part})"
        " --allow-empty --threads {threads} --quiet -o {output:q}"


rule merge_scans:
    input:
        lambda wildcards: expand(
            rules.scan_part.output[0], part=range(DATASETS[wildcards.dataset].parts), **wildcards
        ),
    output:
        directory(WORK / "{sample}/merged_scan"),
    threads: 8
    resources:
        **needs(minutes=720, megabytes=1500),
    shell:
        "{MODCALL} merge {input:q} --threads {threads} --quiet -o {output:q}"


rule scans:
    input:
        [
            at(step.output[0], dataset=name, sample=sample)
            for name, dataset in DATASETS.items()
            for step in [rules.merge_scans if dataset.parts > 1 else rules.scan]
            for sample in dataset.samples
            if sample != dataset.control
        ],
    localrule: True
    threads: 1
    resources:
        **needs(minutes=5),
