# The tables under comparison. Predicted ones are shared by data sets of the same chemistry.


rule predict:
    output:
        TABLES / "{table,measured|de-novo}.model",
    params:
        de_novo=lambda wildcards: "--de-novo" if wildcards.table == "de-novo" else "",
    threads: 1
    resources:
        **needs(minutes=20),
    shell:
        "{MODCALL} predict-model --chemistry {wildcards.chemistry:q} --mod {wildcards.mod:q}"
        " {params.de_novo} --quiet -o {output:q}"


rule impute:
    output:
        TABLES / r"imputed-{percent,[\d.]+}-{repeat,\d+}.model",
    threads: 1
    resources:
        **needs(minutes=20),
    shell:
        "{PYTHON:q} {SCRIPTS:q}/impute.py {wildcards.chemistry:q} {wildcards.percent}"
        " {wildcards.repeat} {output:q}"


def de_novo_calls(wildcards):
    dataset = DATASETS[wildcards.dataset]
    names = filter(None, (dataset.learn_from, dataset.control))
    return [calls_of(dataset.name, name, "de-novo") for name in names]


rule fold:
    input:
        calls=de_novo_calls,
        reference=reference_of,
    output:
        sites=WORK / "learned/sites-{fold}.bed",
        reads=WORK / "learned/reads-{fold}.txt",
    params:
        hold_out=setting("hold_out"),
        motif=setting("motif"),
    threads: 1
    resources:
        **needs(minutes=60, megabytes=3500),
    shell:
        "{PYTHON:q} {SCRIPTS:q}/folds.py {input.reference:q} {params.hold_out} {wildcards.fold}"
        " {output.sites:q} {output.reads:q} {input.calls:q} --motif={params.motif:q}"


def learning_inputs(wildcards):
    dataset = DATASETS[wildcards.dataset]
    sites, reads = (at(path, **wildcards) for path in rules.fold.output)
    inputs = {**sample_inputs(dataset, dataset.learn_from), "sites": sites}
    if dataset.hold_out != "positions":
        inputs["read_list"] = reads
    if control := control_inputs(dataset, dataset.learn_from):
        inputs |= {**control, "control_read_list": reads}
    return inputs


# Finding no modification is a result to report; any other failure stops the job.
checkpoint learn:
    input:
        unpack(learning_inputs),
    output:
        directory(WORK / "learned/{fold}"),
    params:
        inputs=lambda wildcards: as_options(learning_inputs(wildcards)),
        chemistry=setting("chemistry"),
        mod=setting("mod"),
    threads: 4
    resources:
        **needs(minutes=60),
    shell:
        "mkdir -p {output:q} && {MODCALL} learn {params.inputs:q} --de-novo"
        " --chemistry {params.chemistry:q} --mod {params.mod:q} --threads {threads}"
        " -o {output:q}/table.model > {output:q}/log.txt 2>&1"
        " || grep -qi '^error: .*no modification' {output:q}/log.txt"
        " || {{ cat {output:q}/log.txt >&2; exit 1; }}"


def why_not_learned(dataset):
    """What `modcall learn` said if either fold gave no table, else nothing."""
    for fold in (0, 1):
        folder = Path(checkpoints.learn.get(dataset=dataset.name, fold=fold).output[0])
        if not (folder / "table.model").exists():
            message = (folder / "log.txt").read_text().rpartition("error: ")[2]
            return message.splitlines()[1].strip()  # the first line has a path, the last advice
    return ""


def site_options(dataset):
    motif = ["--motif", dataset.motif] if dataset.motif and not dataset.bisulfite else []
    return [*motif, "--chemistry", dataset.chemistry]


def self_learning_inputs(wildcards):
    dataset = DATASETS[wildcards.dataset]
    return inputs_of(wildcards) | control_inputs(dataset, wildcards.sample)


# `call` learns from the whole run whatever its region, so one base is enough to get the table.
checkpoint learn_once:
    input:
        unpack(self_learning_inputs),
    output:
        directory(WORK / "{sample}/self-learned"),
    params:
        inputs=lambda wildcards: as_options(self_learning_inputs(wildcards)),
        sites=lambda wildcards: site_options(DATASETS[wildcards.dataset]),
        mod=setting("mod"),
    threads: 4
    resources:
        **needs(minutes=60),
    shell:
        "{MODCALL} call {params.inputs:q} {params.sites:q} --mod {params.mod:q}"
        ' --region "$(head -n 1 {input.reference:q}.fai | cut -f 1):1-1"'
        " --allow-empty --threads {threads} -o {output:q}"


def table_inputs(wildcards):
    """A learned table is a file in a checkpoint's folder, so the folder is the input."""
    dataset = DATASETS[wildcards.dataset]
    kind, _, fold = wildcards.table.partition("-")
    if kind == "learned":
        return at(rules.learn.output[0], dataset=dataset.name, fold=fold)
    if kind == "default":
        teacher = dataset.learn_from or wildcards.sample
        return checkpoints.learn_once.get(dataset=dataset.name, sample=teacher).output[0]
    return at(TABLES / f"{wildcards.table}.model", chemistry=dataset.chemistry, mod=dataset.mod)


def table_options(wildcards):
    source = table_inputs(wildcards)
    if wildcards.table == "default":
        table, mod = f"{source}/learned.model", DATASETS[wildcards.dataset].mod
        return ["--model", table] if Path(table).exists() else ["--mod", mod]
    return ["--model", f"{source}/table.model" if wildcards.table.startswith("learned") else source]
