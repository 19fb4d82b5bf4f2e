# Calling all samples of a sheet, in parts if asked, and comparing two of its conditions.

from sheet import read_experiment

try:
    EXPERIMENT = read_experiment(config)
except ModcallError as error:
    raise WorkflowError(str(error)) from None

CALLS, COMPARED, WORK = RESULTS / "calls", RESULTS / "compared", RESULTS / "work"
TARGET = COMPARED if EXPERIMENT.between else CALLS
GIGABYTES = EXPERIMENT.signal_gigabytes
# Minutes for a gigabyte of signal, on one thread: several times what the slowest kind of run takes.
CALLING, MERGING, COMPARING = 15, 1, 4


if EXPERIMENT.parts == 1:

    rule call:
        input:
            EXPERIMENT.files,
        output:
            directory(CALLS),
        params:
            options=EXPERIMENT.call_options,
        threads: 8
        resources:
            **needs(minutes=20, thread_minutes=CALLING * GIGABYTES),
        shell:
            "{MODCALL} call {params.options:q} --threads {threads} --quiet -o {output:q}"

else:

    rule split:
        input:
            reference=EXPERIMENT.reference,
            bams=EXPERIMENT.bams,
        output:
            directory(WORK / "regions"),
        params:
            parts=EXPERIMENT.parts,
        threads: 8
        resources:
            **needs(minutes=20, thread_minutes=GIGABYTES),
        shell:
            "{PYTHON:q} {SCRIPTS:q}/split.py {input.reference:q} {params.parts} {threads}"
            " {output:q} {input.bams:q}"

    # `call` learns from the whole run whatever its region. It does so once, because nodes with
    # different processors might learn tables that differ in their last digits.
    rule learn:
        input:
            EXPERIMENT.files,
            regions=rules.split.output[0],
        output:
            directory(RESULTS / "table"),
        params:
            options=EXPERIMENT.call_options,
        threads: 4
        resources:
            **needs(minutes=30 + GIGABYTES / 10),
        shell:
            "set -f; {MODCALL} call {params.options:q} $(cat {input.regions:q}/first-base)"
            " --allow-empty --threads {threads} --quiet -o {output:q}"

    rule call_part:
        input:
            EXPERIMENT.files,
            regions=rules.split.output[0],
            table=rules.learn.output[0],
        output:
            temp(directory(WORK / r"parts/{part,\d+}")),
        params:
            options=EXPERIMENT.call_options,
        threads: 8
        resources:
            **needs(minutes=20, thread_minutes=CALLING * GIGABYTES / EXPERIMENT.parts),
        shell:
            "set -f; table={input.table:q}/learned.model;"
            ' if [ -e "$table" ]; then set -- --model "$table"; else set -- --no-learn; fi;'
            ' {MODCALL} call {params.options:q} "$@" $(cat {input.regions:q}/{wildcards.part})'
            " --allow-empty --threads {threads} --quiet -o {output:q}"

    rule merge:
        input:
            expand(rules.call_part.output[0], part=range(EXPERIMENT.parts)),
        output:
            directory(CALLS),
        threads: 8
        resources:
            **needs(minutes=20 + MERGING * GIGABYTES),
        shell:
            "{MODCALL} merge {input:q} --threads {threads} --quiet -o {output:q}"


rule compare:
    input:
        calls=CALLS,
        regions=EXPERIMENT.regions,
    output:
        directory(COMPARED),
    params:
        options=EXPERIMENT.compare_options,
    threads: 8
    resources:
        **needs(minutes=20, thread_minutes=COMPARING * GIGABYTES),
    shell:
        "{MODCALL} compare {input.calls:q} {params.options:q} --threads {threads} --quiet"
        " -o {output:q}"
