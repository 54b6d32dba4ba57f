from random import Random

import numpy as np
import pytest

from agents.training.cases import Described, bag_of_words, read_cases, split
from fhir_adapter.tables import BadTable


def table(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "cases.csv").write_bytes(text.encode(encoding))
    return path


def rows(count=30):
    random = Random(0)
    words = [f"w{n}" for n in range(200)]
    return [Described(label, " ".join([label, *random.sample(words, 12)])) for label in "abc" * count]


def test_a_table_in_another_spelling_gives_the_same_cases(tmp_path):
    plain = read_cases(table(tmp_path, 'label,text\nGout,"hot, red toe"\nGout,sore toe\nAcne,spots\n'))
    other = "Cases\r\nSymptoms;Diagnosis\r\nhot, red toe;Gout\r\nsore  toe;GOUT\r\nspots;Acne\r\nspots;acne"
    assert read_cases(table(tmp_path, other, "utf-16")) == plain


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("name,text\nGout,toe\n", "no column is headed label"),
        ("label,text\nGout,toe\n,secret\n", "line 3: label is empty"),
        ("label,text\nGout,toe\nAcne,?\n", "line 3: text is empty"),
        ("label,text\nGout,toe\ngout,foot\n", "two different labels"),
        ("label,text\nsore toe,Gout\nspots,Acne\n", "right way round"),
        ("label,text\nGout,toe\nGout,foot\nAcne,spots\n", "too few"),
    ],
)
def test_a_malformed_table_is_refused_with_its_cause(tmp_path, text, why):
    with pytest.raises(BadTable, match=why) as raised:
        split(read_cases(table(tmp_path, text)), 0)
    assert "secret" not in str(raised.value)


def test_near_duplicates_and_one_patient_s_rows_stay_on_one_side():
    data = split([*rows(), *(case._replace(text=f"{case.text} today") for case in rows())], 0)
    assert len(data.test) == 36
    assert {c.text.removesuffix(" today") for c in data.test}.isdisjoint(c.text for c in data.train)
    data = split([case._replace(patient=f"p{n // 3}") for n, case in enumerate(rows())], 0)
    assert {case.patient for case in data.test}.isdisjoint(case.patient for case in data.train)


def test_the_bag_of_words_agrees_with_scikit_learn():
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.naive_bayes import MultinomialNB

    data, words = split(rows(), 0), TfidfVectorizer(token_pattern=r"\w+")
    bayes = MultinomialNB(alpha=0.1).fit(
        words.fit_transform(case.text for case in data.train), [case.label for case in data.train]
    )
    theirs = bayes.predict_joint_log_proba(words.transform(case.text for case in data.test))
    assert np.allclose(bag_of_words(data, "abc"), theirs)
