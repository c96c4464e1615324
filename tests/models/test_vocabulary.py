import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raycap.models.seen import Seen
from raycap.models.vocabulary import END, UNKNOWN, Vocabulary
from raycap.models.words import split_words


@pytest.mark.parametrize(
    ("sentence", "words"),
    [
        ("A dog 's T-shirt , torn .", ["a", "dog's", "t-shirt", "torn"]),
        ("Ein großer Bär läuft", ["ein", "großer", "bär", "läuft"]),
        ("Cafe\u0301!", ["café"]),
        ("Чёрный пёс бежит.", ["чёрный", "пёс", "бежит"]),
        ("कुत्ता दौड़ता है।", ["कुत्ता", "दौड़ता", "है"]),
        ("黑狗在跑。3只dog", ["黑", "狗", "在", "跑", "3", "只", "dog"]),
    ],
)
def test_words_keep_their_letters(sentence, words):
    assert split_words(sentence) == words


def test_the_m_gru_paper_keeps_letters_and_digits_only():
    assert split_words("A dog's T-shirt, no. 5", True) == ["a", "dogs", "tshirt", "no", "5"]


@pytest.mark.parametrize("sentence", ["Чёрный пёс", "黑狗在跑", "犬が走る", "หมาวิ่ง", "Ein bär"])
def test_a_sentence_comes_back_as_it_was_written(sentence):
    vocabulary = Vocabulary().grown([sentence], 1)
    assert vocabulary.decode(vocabulary.encode(sentence)) == sentence


def test_growing_adds_common_words_and_moves_none():
    small = Vocabulary().grown(["a dog", "a dog", "a cat"], 2)
    large = small.grown(["zebra zebra zebra a yak"], 2)
    assert large.words == ["a", "dog", "zebra"]
    assert large.encode("a dog cat") == small.encode("a dog cat") == [4, 5, UNKNOWN, END]


@given(st.text())
def test_every_word_of_a_training_sentence_is_known(sentence):
    assert UNKNOWN not in Vocabulary().grown([sentence], 1).encode(sentence)


SENTENCES = st.text() | st.text(st.sampled_from("aBs9 '’-.,\t\né\u0301猫"))


@given(SENTENCES, st.booleans())
def test_words_written_out_are_read_back(sentence, alphanumeric):
    words = split_words(sentence, alphanumeric)
    assert split_words(" ".join(words), alphanumeric) == words
    assert all(word.split() == [word] for word in words)


@given(st.text(st.characters(max_codepoint=127)) | st.text("aBs9 '-."), st.booleans())
def test_ascii_is_split_as_any_other_text(sentence, alphanumeric):
    assert split_words(sentence, alphanumeric) == split_words(f"¿{sentence}", alphanumeric)


@given(SENTENCES)
def test_spacing_and_the_form_of_accents_change_no_word(sentence):
    other = unicodedata.normalize("NFD", sentence).replace(" ", "\u00a0")
    assert split_words(other) == split_words(sentence)


@given(st.sets(st.text()), st.sets(st.text()))
def test_seen_holds_what_it_was_given(given, asked):
    seen = Seen().plus(given)
    assert {key for key in given | asked if key in seen} == given
