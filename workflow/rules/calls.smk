# Calling, in one job or split by region and merged.


def calls_of(dataset, sample, table):
    step = rules.merge if DATASETS[dataset].parts > 1 else rules.call
    return at(step.output[0], dataset=dataset, sample=sample, table=table)


def call_inputs(wildcards):
    dataset, is_default = DATASETS[wildcards.dataset], wildcards.table == "default"
    return inputs_of(wildcards) | (control_inputs(dataset, wildcards.sample) if is_default else {})


def call_options(wildcards):
    """A table is scored on each site's own evidence. `default` is for results, not for scoring."""
    dataset = DATASETS[wildcards.dataset]
    return [
        *as_options(call_inputs(wildcards)),
        *site_options(dataset),
        *table_options(wildcards),
        *("--no-learn", "--prior", "learned" if wildcards.table == "default" else "flat"),
        *("--threshold", str(dataset.threshold)),
    ]


rule call:
    input:
        unpack(call_inputs),
        table=table_inputs,
    output:
        directory(WORK / "{sample}/calls/{table}"),
    params:
        options=call_options,
    threads: 8
    resources:
        **needs(minutes=30, thread_minutes=4800),
    shell:
        "{MODCALL} call {params.options:q} --threads {threads} --quiet -o {output:q}"


rule split:
    input:
        bam=lambda wildcards: inputs_of(wildcards)["bam"],
        reference=reference_of,
    output:
        directory(WORK / "{sample}/regions"),
    params:
        parts=setting("parts"),
    threads: 8
    resources:
        **needs(minutes=120),
    shell:
        "{PYTHON:q} {SCRIPTS:q}/split.py {input.reference:q} {params.parts} {threads}"
        " {output:q} {input.bam:q}"


rule call_part:
    input:
        unpack(call_inputs),
        table=table_inputs,
        regions=rules.split.output[0],
    output:
        temp(directory(WORK / "{sample}/parts/{table}/{part}")),
    params:
        options=call_options,
    threads: 8
    resources:
        **needs(minutes=30, thread_minutes=720),
    shell:
        "set -f; {MODCALL} call {params.options:q} $(cat {input.regions:q}/{wildcards.part})"
        " --allow-empty --threads {threads} --quiet -o {output:q}"


rule merge:
    input:
        lambda wildcards: expand(
            rules.call_part.output[0], part=range(DATASETS[wildcards.dataset].parts), **wildcards
        ),
    output:
        directory(WORK / "{sample}/merged/{table}"),
    threads: 8
    resources:
        **needs(minutes=720),
    shell:
        "{MODCALL} merge {input:q} --threads {threads} --quiet -o {output:q}"
