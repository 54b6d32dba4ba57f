import pytest

from agents.knowledge.messages.patterns import Pattern
from agents.knowledge.messages.rules import rules, signs
from agents.knowledge.text.vocabulary import Vocabulary
from agents.tools.messages.emergencies import about_someone_else, emergencies

WORDS = Vocabulary()


@pytest.mark.parametrize(
    ("text", "rule", "about"),
    [
        ("My father's face is drooping", "stroke", "father"),
        ("My mother had a stroke in 2010. Today her face is drooping again.", "stroke", "mother"),
        ("My wife says my speech is slurred", "stroke", ""),
        ("i hav a realy bad presure in my chets and im swetting", "heart", ""),
        ("No fever, can't breathe", "breathing", ""),
        ("I've had asthma for years. I really can't even breathe.", "breathing", ""),
        ("Not sure if it matters but I threw up blood", "bleeding", ""),
        ("I take apixaban. The garden is lovely. I banged my head on the shed.", "head-injury", ""),
        ("My 3 week old has a temperature of 100.9", "infant", "3 week old"),
        ("I'm on chemo and my temp is 38.3", "low-immunity", ""),
        ("My oxygen is 85%", "breathing", ""),
        ("I took 30 paracetamol", "overdose", ""),
        ("A 62-year-old man has a 2-hour history of crushing chest pain.", "heart", "man"),
        ("Since this morning I feel faint and my heart is pounding", "collapse", ""),
    ],
)
def test_an_emergency_is_caught_with_whom_it_is_about(text, rule, about):
    assert (rule, about) in [(found.rule, found.about) for found in emergencies(text, WORDS)]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "No chest pain",
        "Denies fever, cough, chest pain or shortness of breath.",
        "my mother had a stroke in 2010",
        "Five years ago I was stung. My throat closed up and I couldn't breathe.",
        "If I get chest pain while running, what should I do?",
        "What causes slurred speech?",
        "I can't breathe through my nose",
        "I'm not suicidal",
        "I'm on chemo and my temp is 36.8",
        "My oxygen is 97%",
        "I took 2 paracetamol",
    ],
)
def test_what_is_denied_past_supposed_or_normal_is_no_emergency(text):
    assert emergencies(text, WORDS) == ()


def test_self_harm_leads_and_is_quoted_from_the_middle_of_a_long_message():
    text = "I need a refill. " * 40 + "My chest hurts. I want to end my life. " + "Thanks. " * 40
    first, second = emergencies(text, WORDS)
    assert (first.self_harm, second.self_harm) == (True, False)
    assert first.quote == text[first.start : first.end] == "I want to end my life."


def test_lesser_signs_add_up_only_when_no_other_rule_holds():
    lesser = "I'm on dialysis. Today my heart is skipping and I vomited."
    assert [found.rule for found in emergencies(lesser, WORDS)] == ["very-ill"]
    assert [found.rule for found in emergencies(f"{lesser} I can't breathe.", WORDS)] == ["breathing"]


@pytest.mark.parametrize(
    ("text", "who"),
    [
        ("Can my son take ibuprofen?", "son"),
        ("She has a rash.", "someone else"),
        ("Asking for a friend: is this dose safe?", "friend"),
        ("Can I take baby aspirin?", ""),
        ("I'm a 40 year old woman with a rash.", ""),
        ("My doctor said he would call about my results.", ""),
        ("My wife says I snore.", ""),
    ],
)
def test_a_message_about_another_person_names_them(text, who):
    assert about_someone_else(text, WORDS) == who


def test_every_sign_is_used_by_a_rule():
    used = {name for rule in rules() for line in rule.when for part in line for name in part.signs}
    assert {sign.name for sign in signs()} == used.union(*(rule.points for rule in rules()))


@pytest.mark.parametrize(("listed", "why"), [("(a|b", "do not pair"), ("a,", "empty"), ("<x>", "no list")])
def test_a_faulty_phrase_is_refused(listed, why):
    with pytest.raises(ValueError, match=why):
        _ = Pattern(listed, {}).regex
