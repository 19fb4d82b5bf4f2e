# Scoring each panel of the report.


def own_call_sets(dataset):
    """The label, kind and tables of each set of modcall's calls. Learned ones come in two folds."""
    yield "measured" if dataset.is_measured else "bundled", "measured", ["measured"]
    yield "de novo", "de novo", ["de-novo"]
    for percent in dataset.imputed:
        for repeat in range(1, dataset.repeats + 1):
            yield f"{percent:g}% measured", "imputed", [f"imputed-{percent:g}-{repeat}"]
    if dataset.learn_from and not why_not_learned(dataset):
        yield "learned", "learned", ["learned-0", "learned-1"]


def truth_of(dataset, panel, name):
    sample = dataset.samples[name]
    if panel.against:
        return [local(dataset, sample.peers[panel.against])]
    given = [local(dataset, source) for source in (sample.truth, sample.read_truth) if source]
    return given if sample.truth else [sample_inputs(dataset, name)["sites"], *given]


def panel_plan(wildcards):
    dataset = DATASETS[wildcards.dataset]
    panel = dataset.panels[int(wildcards.panel)]
    names = panel.samples
    own = [
        (label, kind, [[calls_of(dataset.name, name, table) for table in tables] for name in names])
        for label, kind, tables in own_call_sets(dataset)
    ]
    peers = [
        (peer, "peer", [[local(dataset, dataset.samples[name].peers[peer])] for name in names])
        for peer in panel.peers
    ]
    return {
        "call_sets": [dict(zip(("label", "kind", "calls"), row)) for row in own + peers],
        "truth": [truth_of(dataset, panel, name) for name in names],
        "reference": reference_of(wildcards),
        "isolated": dataset.motif if panel.isolated else None,
        "mod": dataset.mod,
        "threshold": dataset.threshold,
        "hold_out": dataset.hold_out,
        "about": {
            "title": panel.title,
            "against": panel.against,
            "dataset": {
                "name": dataset.name,
                "title": dataset.title,
                "description": dataset.description,
                "chemistry": dataset.chemistry,
                "mod": dataset.mod,
                "simulated": dataset.simulated,
                "hold_out": dataset.hold_out,
                "not_learned": why_not_learned(dataset) if dataset.learn_from else "",
            },
        },
    }


def panel_inputs(wildcards):
    plan = panel_plan(wildcards)
    groups = [paths for call_set in plan["call_sets"] for paths in call_set["calls"]]
    return [plan["reference"], *(path for paths in groups + plan["truth"] for path in paths)]


rule score:
    input:
        panel_inputs,
    output:
        WORK / "scores/{panel}.json",
    params:
        plan=lambda wildcards: json.dumps(panel_plan(wildcards)),
    threads: 1
    resources:
        **needs(minutes=120, megabytes=3500),
    shell:
        "{PYTHON:q} {SCRIPTS:q}/score.py {params.plan:q} {output:q}"
