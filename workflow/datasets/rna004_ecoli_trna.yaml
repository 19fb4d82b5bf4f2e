title: E. coli tRNA, RNA004
description: >-
  Three tRNAs of the wild type, and of a truB mutant, which lacks pseudouridine 55. The position is
  model-labelled: a language model placed it, at the second U of GUUCGA, and no experiment here
  confirms it. The two samples are separate runs. Dorado's calls are the tags that came with the
  reads, which it gives only where the basecall is U. Some of modcall's RNA004 settings were chosen
  on these reads.
root: $MODCALL_DATA/rna004_ecoli_trna
chemistry: rna004
mod: pseudouridine
sites: wt.truth.bed
reference: reference.fa
imputed: []
learn_from: wt
control: trub
hold_out: reads
samples:
  wt: {reads: wt.pod5, bam: wt.bam, truth: wt.truth.bed, peers: {Dorado: wt.bam}}
  trub: {reads: trub.pod5, bam: trub.bam, truth: trub.truth.bed, peers: {Dorado: trub.bam}}
panels:
  - title: Pseudouridine 55
    samples: [wt, trub]
    peers: [Dorado]
