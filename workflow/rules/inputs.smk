# From what a data set names (files, addresses, archives) to a reference, sites, reads and a BAM.

from datasets import is_address


def local(dataset, source):
    """The path of a file that a data set names by path or by address."""
    if not is_address(source):
        return source
    return at(rules.download.output[0], dataset=dataset.name, file=source.rpartition("/")[2])


def unpacked(dataset, source):
    if not source.endswith(".tar"):
        return local(dataset, source)
    return at(rules.unpack.output[0], dataset=dataset.name, file=source.rpartition("/")[2])


def source_of(wildcards):
    return DATASETS[wildcards.dataset].source_named(wildcards.file)


def sample_of(wildcards):
    return DATASETS[wildcards.dataset].samples[wildcards.sample]


def setting(name):
    return lambda wildcards: getattr(DATASETS[wildcards.dataset], name)


def reference_of(wildcards):
    return at(rules.reference.output[0], dataset=wildcards.dataset)


def sample_inputs(dataset, name):
    """What `modcall call` and `modcall learn` read, by option."""
    sample = dataset.samples[name]
    here = {"dataset": dataset.name, "sample": name}
    inputs = {
        "reads": unpacked(dataset, sample.reads),
        "reference": at(rules.reference.output[0], **here),
        "bam": local(dataset, sample.bam) if sample.bam else at(rules.map.output[0], **here),
    }
    if dataset.bisulfite:
        inputs["sites"] = at(rules.select_sites.output[0], **here)
    if dataset.sites:
        inputs["sites"] = local(dataset, dataset.sites)
    if dataset.depth:
        inputs["read_list"] = at(rules.select_reads.output[0], **here)
    return inputs


def control_inputs(dataset, name):
    """The control of a sample, if there is one and it is another sample."""
    if dataset.control in (None, name):
        return {}
    inputs = sample_inputs(dataset, dataset.control)
    return {f"control_{key}": inputs[key] for key in ("reads", "bam")}


def inputs_of(wildcards):
    return sample_inputs(DATASETS[wildcards.dataset], wildcards.sample)


def as_options(inputs):
    return [word for name, path in inputs.items() for word in (f"--{name.replace('_', '-')}", path)]


# The output is a link: Snakemake deletes the outputs of a job that fails or must be redone.
rule download:
    output:
        WORK / "downloaded/{file,[^/]+}",
    params:
        address=source_of,
        file=lambda wildcards: str(DATASETS[wildcards.dataset].downloads / wildcards.file),
    localrule: True
    threads: 1
    resources:
        **needs(minutes=720),
    shell:
        "{PYTHON:q} {SCRIPTS:q}/download.py {params.address:q} {params.file:q}"
        " && ln -sf {params.file:q} {output:q}"


rule unpack:
    input:
        lambda wildcards: local(DATASETS[wildcards.dataset], source_of(wildcards)),
    output:
        directory(WORK / "unpacked/{file,[^/]+}"),
    threads: 1
    resources:
        **needs(minutes=240),
    shell:
        "mkdir -p {output:q} && tar -xf {input:q} -C {output:q}"


# Indexed once here, so that no later job has to copy it.
rule reference:
    input:
        lambda wildcards: local(DATASETS[wildcards.dataset], setting("reference")(wildcards)),
    output:
        WORK / "reference.fa",
        WORK / "reference.fa.fai",
    threads: 1
    resources:
        **needs(minutes=20),
    shell:
        "{PYTHON:q} {SCRIPTS:q}/index_reference.py {input:q} {output[0]:q}"


rule map:
    input:
        fastq=lambda wildcards: unpacked(DATASETS[wildcards.dataset], sample_of(wildcards).fastq),
        reference=reference_of,
    output:
        WORK / "{sample}/alignments.bam",
        WORK / "{sample}/alignments.bam.bai",
    params:
        chemistry=setting("chemistry"),
    threads: 16
    resources:
        **needs(minutes=30, megabytes=8000, thread_minutes=4800),
    shell:
        "{PYTHON:q} {SCRIPTS:q}/map_reads.py {input.fastq:q} {input.reference:q}"
        " {params.chemistry:q} {threads} {output[0]:q}"


def replicate_files(wildcards):
    dataset = DATASETS[wildcards.dataset]
    return [
        (number, local(dataset, source))
        for number, replicate in enumerate(dataset.bisulfite)
        for source in replicate
    ]


rule select_sites:
    input:
        bisulfite=lambda wildcards: [path for _, path in replicate_files(wildcards)],
        reference=reference_of,
    output:
        WORK / "sites.bed",
    params:
        replicates=lambda wildcards: [
            f"--bisulfite={number}={path}" for number, path in replicate_files(wildcards)
        ],
        mod=setting("mod"),
    threads: 1
    resources:
        **needs(minutes=240, megabytes=3500),
    shell:
        "{MODCALL} select-sites {params.replicates:q} --reference {input.reference:q}"
        " --mod {params.mod:q} -o {output:q}"


rule select_reads:
    input:
        bam=lambda wildcards: inputs_of(wildcards)["bam"],
        sites=rules.select_sites.output[0],
        reference=reference_of,
    output:
        WORK / "{sample}/reads.txt",
        coverage=WORK / "{sample}/coverage.txt",
    params:
        depth=setting("depth"),
        chemistry=setting("chemistry"),
        mod=setting("mod"),
    threads: 1
    resources:
        **needs(minutes=240, megabytes=7500),
    shell:
        "{MODCALL} select-reads --bam {input.bam:q} --sites {input.sites:q}"
        " --reference {input.reference:q} --depth {params.depth} --chemistry {params.chemistry:q}"
        " --mod {params.mod:q} -o {output[0]:q} > {output.coverage:q}"
