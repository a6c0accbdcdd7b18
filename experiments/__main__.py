"""`lbow NAME ...` runs `python -m experiments.NAME ...`."""

import importlib
import sys

COMMANDS = {
    "inspect_data": "show what training would read from data files",
    "train": "train a paraphraser and score it",
    "evaluate": "score a trained paraphraser",
    "paraphrase": "paraphrase sentences, one a line",
    "score": "score any system's paraphrases",
    "tune_decoding": "tune a paraphraser's decoders",
    "export": "write a fine-tuned T5 for transformers",
    "neighbours": "list words' neighbours over a corpus",
    "reproduce": "train and score the rows of the paper's tables",
    "tune": "tune the weights of forests, n-best lists or a translator",
    "decode": "choose a string from each forest or lattice",
    "build_translator": "build a translation system from parallel text",
    "translate": "translate sentences or lattices, one a line",
    "infer": "print the marginals of a UAI graphical model",
    "benchmark": "time the project beside its baselines",
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in COMMANDS:
        importlib.import_module(f"experiments.{name}").main(arguments)
        return
    listing = "\n".join(f"  {command:<18}{purpose}" for command, purpose in COMMANDS.items())
    usage = f"usage: lbow COMMAND [--help] [--flag=value ...]\n\n{listing}"
    if name not in ("-h", "--help"):
        sys.exit(f"error: unknown command {name!r}\n{usage}")
    print(usage)


if __name__ == "__main__":
    main()
