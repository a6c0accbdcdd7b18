"""Generated text, for the properties of spans, sentences, checks and spacing."""

from hypothesis import settings
from hypothesis import strategies as st

QUICK = settings(max_examples=60, deadline=None, derandomize=True)
PROTECTED = [
    *("-3 °C", "$1,200.50", "5 mg", "+44 20 7946 0958", "12%", "9:30 pm", "4 July 1976", "Oslo"),
    *("New York", "iPhone", "bo@example.org", "https://example.org/a?b=1", "/etc/hosts", "@bo"),
    *("`ls -l`", "max_length", "f(x, y)", "--help", "C++", "{city}", "<br>", "[Rome](city)"),
]
_PLAIN = st.lists(st.sampled_from(["we", "like", "the", "red", "boat", "near", "café"]), min_size=2)
_PIECES = [
    *PROTECTED,
    *"\"'’“”()[]{}<>.,?!-/\\`$_ \t\n\u00a0ßİ我。😀",
    "n't",
    "'s",
    "not",
    "A",
    "7",
]

odd_text = st.lists(st.sampled_from(_PIECES) | st.text(max_size=3), max_size=12).map("".join)


@st.composite
def sentences(draw):
    """A sentence, and the protected spans that were planted in it."""
    planted = draw(st.lists(st.sampled_from(PROTECTED), max_size=9))
    parts = [" ".join([span, *draw(_PLAIN)[:3]]) for span in planted]
    return " ".join(["Then we saw", *parts]) + draw(st.sampled_from([".", "?", "?!", ""])), planted
