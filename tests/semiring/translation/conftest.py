import pytest

from semiring.translation import LanguageModel


@pytest.fixture(scope="session")
def btec_lm(real_data):
    """KenLM's model of the training text, which takes seconds to read."""
    return LanguageModel.load(real_data("btec/en.3gram.arpa.xz"))
