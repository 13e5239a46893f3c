"""From text to table rows: normalization, splitting, phrases, morphology and language detection."""

from .language_detection import detect_language
from .languages import BUNDLED_LANGUAGES, PRESETS, Language, check_language, get_language_record, split_languages
from .normalization import clean_text, generate_spellings, normalize_word, normalize_words, split_words
from .tokenizer import FOREIGN_ROW_STRIDE, Match, Tokenizer
from .vocabulary import Vocabulary

__all__ = [
    "BUNDLED_LANGUAGES",
    "FOREIGN_ROW_STRIDE",
    "PRESETS",
    "Language",
    "Match",
    "Tokenizer",
    "Vocabulary",
    "check_language",
    "clean_text",
    "detect_language",
    "generate_spellings",
    "get_language_record",
    "normalize_word",
    "normalize_words",
    "split_languages",
    "split_words",
]
