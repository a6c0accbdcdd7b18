"""The formats' names, which commands list without importing a reader."""

import enum


class Format(enum.StrEnum):
    """A format of forests, lattices or n-best lists. docs/formats.md describes each."""

    BINARY = "binary"
    CDEC = "cdec"
    PLF = "plf"
    MOSES_PLF = "moses_plf"
    SLF = "slf"
    OPENFST = "openfst"
    OPENFST_ACCEPTOR = "openfst_acceptor"
    OPENFST_TRANSDUCER = "openfst_transducer"
    K2 = "k2"
    KALDI = "kaldi"
    NBEST = "nbest"
