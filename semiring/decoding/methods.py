"""The decoders' names, which commands list without importing JAX."""

import enum


class Method(enum.StrEnum):
    VITERBI = "viterbi"
    CRUNCHING = "crunching"
    MBR = "mbr"
    CRUNCHING_MBR = "crunching_mbr"
    LATTICE_MBR = "lattice_mbr"
    CONSENSUS = "consensus"
    VARIATIONAL = "variational"
