"""Named ways to switch off a rule or a term, to see what it earns.

Each maps dotted names to Python expressions. A name is a constant, a function or a class's
attribute, in the module that defines it. The expression is evaluated in that module straight after
the definition, so it can use the original, and whatever imports the name gets the replacement.
"""

ABLATIONS = {
    "no-decoys": {
        "modcall.engines.decoys.score_decoys": "lambda table, base, *_: "
        "Decoys.none(int((parent_codes(table.modifications)[4:] == base).sum()))",
    },
    "no-shared-shift": {
        "modcall.model.flaws.ShiftPrior.of": "classmethod(lambda cls, null, *_: "
        "cls(null.spread, 0.01, 0.0))",
    },
    "no-stratum-offsets": {"modcall.model.flaws.stratum_offsets": "lambda *_: 0.0"},
    "no-contexts": {
        "modcall.model.contexts.split_by_context": "lambda null, sites, *_: "
        "[(None, fit_group(null, sites))]",
    },
    "no-chain": {
        "modcall.model.tracts.fit_chain": "lambda *_: None",
        "modcall.model.tracts.find_tracts": "lambda *_: None",
    },
    "no-doubt-of-learned-tracts": {
        "modcall.model.tracts.find_tracts": "lambda molecules, effect, _, original=find_tracts: "
        "original(molecules, effect, False)",
    },
    "no-competing-modifications": {
        "modcall.predict.rivals.with_rivals": "lambda table: (table, ())",
    },
    "no-noise-or-dwell": {
        "modcall.engines.native.effects.add_effects": "lambda *arguments: None",
    },
}
