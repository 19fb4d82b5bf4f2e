"""Named ways to switch off a rule or a term, to see what it earns.

Each maps dotted names to Python expressions. A name is a constant, a function or a class's
attribute, in the module that defines it. The expression is evaluated in that module straight after
the definition, so it can use the original, and whatever imports the name gets the replacement.
"""

ABLATIONS = {
    "no-competing-modifications": {
        "modcall.predict.rivals.with_rivals": "lambda table: (table, ())",
    },
    "no-noise-or-dwell": {
        "modcall.engines.native.effects.add_effects": "lambda *arguments: None",
    },
}
