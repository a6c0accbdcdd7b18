"""Regular expressions for the spans that their form gives away: numbers, addresses and code.

They take linear time, because each repeat is bounded, starts only where its run starts, or stops
at the next place where a match could start. A match may cover part of a word, since `find_spans`
widens it and joins it to the matches that it touches.
"""

import regex


def _any_of(words: str) -> str:
    return "(?:" + "|".join(sorted(words.split(), key=len, reverse=True)) + ")"


def _nested(opener: str, closer: str) -> str:
    """A pair of brackets, with up to two more levels inside."""
    plain = rf"[^\{opener}\{closer}\n]"
    pattern = rf"\{opener}{plain}*+\{closer}"
    for _ in range(2):
        pattern = rf"\{opener}(?:{plain}++|{pattern})*+\{closer}"
    return pattern


# Chinese and Japanese have no spaces, so their characters do not lengthen a word.
LETTER = r"[[\p{L}\p{N}\p{M}_\u00ad]--[\p{Han}\p{Hiragana}\p{Katakana}ー]]"
_START, _END = rf"(?<!{LETTER})", rf"(?!{LETTER})"
CLITIC = rf"['’](?i:s|m|d|re|ve|ll){_END}"
WORD = regex.compile(
    rf"(?:\p{{L}}\.){{2,12}}{_END}|{LETTER}++(?:(?!{CLITIC})[-/&.'’]{LETTER}++)*+", regex.V1
)
_ROUND, _SQUARE, _CURLY = _nested("(", ")"), _nested("[", "]"), _nested("{", "}")

_SCALE = _any_of("hundred thousand million billion trillion dozen lakh lac crore")
_COUNT = _any_of(
    "zero two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
)
_ORDINAL = _any_of(
    "third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth (?:thir|four|fif|six|"
    "seven|eigh|nine)teenth twentieth thirtieth hundredth thousandth twice thrice"
)
_UNIT_WORD = _any_of(
    "(?:kilo|centi|milli|micro|nano)?(?:met(?:er|re)|gram(?:me)?|lit(?:er|re)|second|watt|volt) "
    "(?:kilo|mega|giga|tera)?(?:byte|bit|hertz|joule|calorie|pixel) inch(?:es)? foot feet yard "
    "mile acre hectare ounce pound stone ton(?:ne)? kilo gallon pint quart cup teaspoon tablespoon "
    "amp(?:ere)? ohm degree celsius fahrenheit kelvin minute hour day night week month year decade "
    r"century centuries percent per\scent dollar cent euro rupee yen yuan peso franc buck pence"
)
_UNIT_SIGN = _any_of(
    "[kcmnµμ]?m [kmµμ]?g mcg [mcd]?l cc iu mm?ol oz lbs? kgs kms ft yd mi mph km?ph rpm [mnµμ]?s "
    "secs? mins? h hrs? yrs? [kmgtp]i?b [kmg]bps [kmg]?hz [kmg]?wh? [km]?v m?ah ma k?cal k?j db px "
    "pt dpi fps mp hp psi k?pa ppm bpm tsp tbsp k bn lpa"
)
_CURRENCY = _any_of("usd eur gbp inr jpy cny cad aud chf btc rs")
_MEASURE = rf"(?:{_UNIT_WORD}s?|{_UNIT_SIGN}[²³]?|{_CURRENCY}){_END}"
_UNIT = (
    rf"(?:\s?(?:[%‰]|[°º]\s?[CFK]{_END}|°|\p{{Sc}}(?!\s?\d))|[′″]|\+(?!\d)"
    rf"|\s?(?i:(?:(?:square|sq\.?|cubic|fl\.?)\s)?{_MEASURE}(?:(?:/|\sper\s){_MEASURE})?))"
)
_SIGN = rf"(?:(?<!{LETTER}|[-+)])[-+−–±~≈<>≤≥])"
_DIGITS = (
    r"(?:(?<![\w.])\.)?\p{N}++"
    r"(?:(?:[-–—.,:/⁄'’^×]|[eE][-+]|\s(?=\d{3}(?!\d)|\d/\d)|\s[-–/x×]\s)\p{N}++)*+"
)
_AMOUNT = (
    rf"{_SIGN}?(?:(?:\p{{Sc}}|[§№]|{_START}(?i:{_CURRENCY}|no(?=\.))\.?)\s?[-−]?)?{_DIGITS}"
    rf"(?i:\s{_SCALE}s?{_END}){{0,3}}{_UNIT}{{0,2}}"
)
_SPELLED = rf"(?i:(?:{_COUNT}|{_SCALE}s?|{_ORDINAL}){_END})"
# A number that no paraphrase may add. "One", "first" and "second" have too many other uses.
NUMERAL = regex.compile(rf"\p{{N}}++(?:[.,]\d++)*+|{_START}{_SPELLED}", regex.V1)

_MONTH = _any_of("january february april june july august september october november december")
_ANY_MONTH = rf"(?:{_MONTH}|march|may|(?:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\.?)"
_DAY, _YEAR = rf"\d\d?(?:st|nd|rd|th)?{_END}", rf"\d{{4}}{_END}"
_HALF_DAY = rf"\s?(?i:[ap]\.m\.|[ap]\.?m{_END}|o['’]clock)"
_ZONE = rf"(?:\s(?:UTC|GMT|[ECMP][SD]?T|CES?T|[BIJ]ST){_END})?"
_STREET = _any_of("street avenue ave road rd boulevard blvd lane st")
_OTHER_STREET = _any_of("Drive Dr Way Court Ct Place Pl Square Terrace Close Highway Parkway Ln")
_CAPITALISED = r"\p{Lu}[\w'’-]{0,30}+"

_URL_REST = r"""(?:[^\s<>"“”()\u3000-\u303f\uff00-\uff20]|\([^\s()]*+\))*(?<![.,;:!?'’\]»])"""
_NAME = r"[A-Za-z_]\w*+"
_OPERAND = rf"(?:[-−]?{LETTER}++(?:\.{LETTER}++){{0,8}}|{_ROUND})(?:{_ROUND}|{_SQUARE}){{0,4}}"
_OPERATOR = r"(?:[-+*/%&|^<>!=:]?==?|=>|->|::|&&|\|\||\*\*|<<|>>|[+*^<>×÷≤≥≠])"

SHAPES = [
    ("ENTITY", rf"!?\[[^\[\]\n]++\](?:{_ROUND}|{_CURLY})"),
    ("SLOT", rf"{_CURLY}|{_SQUARE}|%(?:\(\w++\)|\d\$)?(?<!\d%)(?:\.\d)?[sdif@]{_END}|%\w++%"),
    ("SLOT", rf"\${_NAME}"),
    ("TAG", r"<[/!?]?\p{L}[^<>\n]*+>|&#?\w{2,8};"),
    ("EMAIL", rf"(?<!{LETTER}|[.+%-])(?:{LETTER}|[.+%-])++@{LETTER}++(?:[-.]{LETTER}++)*+"),
    ("URL", rf"{_START}(?i:[a-z][a-z\d+]{{1,15}}://|www\.|mailto:){_URL_REST}"),
    (
        "URL",
        rf"{_START}(?:[\w-]{{1,63}}+\.){{1,5}}(?:(?:com|org|net|edu|gov|io){_END}"
        rf"|[a-z]{{2,6}}(?=/\w))(?:[/?:](?=\w){_URL_REST})?",
    ),
    ("HANDLE", rf"{_START}[@#]{LETTER}++"),
    (
        "ADDRESS",
        rf"{_START}\d{{1,6}}[A-Za-z]?,?\s(?:(?:(?:{_CAPITALISED}\.?|\d{{1,3}}\w\w)\s){{1,4}}"
        rf"(?:(?i:{_STREET})|{_OTHER_STREET})|(?:(?!(?:the|an?|of|on|in|per)\s)\w{{2,20}}\s){{1,2}}"
        rf"{_STREET}){_END}(?:\.(?=,|\s\p{{Ll}}))?"
        r"(?i:,?\s(?:(?:apt|apartment|suite|unit|flat)\.?\s|#)\d{1,5}[a-z]?)?"
        rf"(?:(?:,(?:\s{_CAPITALISED}){{1,3}}){{1,2}}\s(?:\d{{5}}|\d[A-Z]{{2}}){_END})?",
    ),
    (
        "DATE",
        rf"{_START}(?i:{_DAY}\s(?:of\s)?{_ANY_MONTH}(?:,?\s{_YEAR}|(?<!\.){_END})"
        rf"|{_ANY_MONTH}\s(?:{_DAY}(?:,?\s{_YEAR})?|{_YEAR})|{_MONTH}{_END}"
        rf"|(?:mon|tues|wednes|thurs|fri|satur|sun)days?{_END}"
        r"|\d{4}-\d\d-\d\d|\d\d?[-/.]\d\d?[-/.]\d{4})",
    ),
    ("TIME", rf"{_START}\d\d?(?:(?:[:.]\d\d){{0,2}}{_HALF_DAY}|(?::\d\d){{1,2}}{_END}){_ZONE}"),
    ("TIME", rf"{_START}(?i:one|{_COUNT}){_HALF_DAY}"),
    ("NUMBER", _AMOUNT),
    (
        "NUMBER",  # By telephone.
        r"(?:\+\d{1,3}(?:\s?\(\d{1,4}\))?|\(\d{2,5}\)(?=\s?\d{3})|(?<!\d)0\d{1,4})"
        r"(?:[-\s.]?\d{1,5}+){1,6}",
    ),
    ("NUMBER", r"""(?<!\d)\d\s?['’]\s?\d\d?(?:["”]|'')"""),  # Feet and inches.
    (
        "NUMBER",
        rf"{_START}(?i:(?:minus\s)?(?:{_SPELLED}|one(?=\s(?:{_SCALE}|{_UNIT_WORD}){_END}))"
        rf"(?:(?:[-\s]|(?<={_SCALE})\sand\s)(?:{_SPELLED}|one{_END}))*+){_UNIT}?",
    ),
    ("PATH", r"(?<![\w/.~<*)\]])(?:~|\.\.?)?(?:/[\w.~*-]*[\w*])++/?"),
    ("PATH", r"(?<![\w/.-])[\w.-]++(?:/[\w.-]*\w){2,}+/?"),
    ("PATH", r"(?:\b[A-Za-z]:|\\)?(?:\\[\w.() -]{1,40}+(?=\\))*+\\(?:[\w.$-]*\w)?"),
    ("CODE", r"```[^`]++```|(?<![`\w])`++(?!\s)[^`\n]++(?<!\s)`++"),
    ("CODE", r"\[(math|code)\][^\n]{0,500}?\[/\1\]|\$(?=[\\A-Za-z])[^$\n]{1,200}+(?<!\s)\$"),
    ("CODE", rf"{_START}(?={_NAME}[(\[]){_NAME}(?:{_ROUND}|{_SQUARE})++|_++"),
    ("CODE", r"""(?<![^\s("'“‘])(?:--?[A-Za-z][\w-]*+(?:=\S*[\w/])?|\*?\.[A-Za-z]\w*+)"""),
    # A dotted name, but not "e.g." or a full stop that lacks its space.
    ("CODE", rf"{_START}(?:{_NAME}\.(?:[a-z_]\w|(?<=\w\w\.)[a-z])\w*+|[A-Za-z]#)"),
    ("CODE", rf"{_START}\w++\+\+"),
    (
        "CODE",
        rf"{_START}{_OPERAND}(?:(?:[-/]|\s[-/]\s){_OPERAND}){{0,4}}"
        rf"(?:{_OPERATOR}|\s{_OPERATOR}\s){_OPERAND}"
        rf"(?:(?:{_OPERATOR}|[-/]|\s(?:{_OPERATOR}|[-/])\s){_OPERAND})*+",
    ),
    ("SYMBOL", r"(?:!=|[\p{Sc}\p{Sm}\p{So}%])[\p{Sc}\p{Sm}\p{So}\p{Emoji_Modifier}\p{M}\u200d]*+"),
]
