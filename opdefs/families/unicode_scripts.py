"""The writing system of each code point, as ICU numbers them. RE2 supplies Unicode's tables."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import (
    import_extra,
)
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule

# In the order of ICU's UScriptCode. A dash is a script to which Unicode assigns no character.
_SCRIPTS = """
Common Inherited Arabic Armenian Bengali Bopomofo Cherokee Coptic Cyrillic Deseret Devanagari
Ethiopic Georgian Gothic Greek Gujarati Gurmukhi Han Hangul Hebrew Hiragana Kannada Katakana Khmer
Lao Latin Malayalam Mongolian Myanmar Ogham Old_Italic Oriya Runic Sinhala Syriac Tamil Telugu
Thaana Thai Tibetan Canadian_Aboriginal Yi Tagalog Hanunoo Buhid Tagbanwa Braille Cypriot Limbu
Linear_B Osmanya Shavian Tai_Le Ugaritic - Buginese Glagolitic Kharoshthi Syloti_Nagri New_Tai_Lue
Tifinagh Old_Persian Balinese Batak - Brahmi Cham - - - - Egyptian_Hieroglyphs - - - Pahawh_Hmong
Old_Hungarian - Javanese Kayah_Li - - Lepcha Linear_A Mandaic - Meroitic_Hieroglyphs Nko Old_Turkic
Old_Permic Phags_Pa Phoenician Miao - - - - - - Vai - Cuneiform - - Carian - Tai_Tham Lycian Lydian
Ol_Chiki Rejang Saurashtra SignWriting Sundanese - Meetei_Mayek Imperial_Aramaic Avestan Chakma -
Kaithi Manichaean Inscriptional_Pahlavi Psalter_Pahlavi - Inscriptional_Parthian Samaritan Tai_Viet
- - Bamum Lisu - Old_South_Arabian Bassa_Vah Duployan Elbasan Grantha - - Mende_Kikakui
Meroitic_Cursive Old_North_Arabian Nabataean Palmyrene Khudawadi Warang_Citi - - Mro Nushu Sharada
Sora_Sompeng Takri Tangut - Anatolian_Hieroglyphs Khojki Tirhuta Caucasian_Albanian Mahajani Ahom
Hatran Modi Multani Pau_Cin_Hau Siddham Adlam Bhaiksuki Marchen Newa Osage - - - Masaram_Gondi
Soyombo Zanabazar_Square Dogra Gunjala_Gondi Makasar Medefaidrin Hanifi_Rohingya Sogdian Old_Sogdian
Elymaic Nyiakeng_Puachue_Hmong Nandinagari Wancho Chorasmian Dives_Akuru Khitan_Small_Script Yezidi
Cypro_Minoan Old_Uyghur Tangsa Toto Vithkuqi Kawi Nag_Mundari
"""
_UNKNOWN, _INVALID = 103, -1


@functools.cache
def _pattern() -> Any:
    """It has a group for each script, whose number is one more than the script's."""
    classes = (r"[^\s\S]" if name == "-" else rf"\p{{{name}}}" for name in _SCRIPTS.split())
    return import_extra("re2", "ops").compile("|".join(f"({x})" for x in classes))


@functools.lru_cache(maxsize=1 << 16)
def _script_of(code_point: int) -> int:
    if not 0 <= code_point <= 0x10FFFF:
        return _INVALID
    match = not 0xD800 <= code_point <= 0xDFFF and _pattern().fullmatch(chr(code_point))
    return match.lastindex - 1 if match else _UNKNOWN


@shape_rule("UnicodeScript")
def _same_shape(code_points: Fact) -> Shape:
    return code_points.shape


@kernel("UnicodeScript")
def _unicode_script(code_points: Array) -> Array:
    distinct, places = np.unique(code_points.ravel(), return_inverse=True)
    scripts = np.fromiter(map(_script_of, distinct.tolist()), np.int32)
    return scripts[places].reshape(code_points.shape)
