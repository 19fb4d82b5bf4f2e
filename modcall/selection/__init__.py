"""The paper's protocol for choosing sites of known state, and few reads that cover many k-mers."""
