"""Turns a header's words into directives by the rules of getopt_long, which sbatch uses."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from scheduling.sbatch.catalogue import ALIASES, LATER_OPTIONS, OPTIONS, SHORT_NAMES, Arity
from scheduling.sbatch.header import Word
from scheduling.sbatch.messages import about, shown
from scheduling.sbatch.spec import Directive, ScriptError


def read_directives(words: Iterable[Word]) -> Iterator[Directive]:
    queue = deque(words)
    while queue:
        word = queue.popleft()
        if word.text == "--":
            if queue:
                raise _stray(queue[0])
        elif word.text.startswith("--"):
            yield _long_option(word, queue)
        elif word.text.startswith("-") and word.text != "-":
            yield from _short_options(word, queue)
        else:
            raise _stray(word)


def with_full_name(directive: Directive) -> Directive:
    """Expands an alias or an unambiguous prefix. An unknown name is left as it is."""
    name = directive.name
    if name in OPTIONS or not name:
        return directive
    if name in ALIASES:
        return replace(directive, name=ALIASES[name])
    # A newer release's option must not make a prefix ambiguous that works on an older one.
    known = (OPTIONS.keys() - LATER_OPTIONS) | ALIASES.keys()
    matches = sorted({ALIASES.get(each, each) for each in known if each.startswith(name)})
    if len(matches) > 1:
        choices = ", ".join(f"--{each}" for each in matches)
        raise ScriptError(f"{about(directive)} is ambiguous. Write one of {choices}.")
    return replace(directive, name=matches[0]) if matches else directive


def _long_option(word: Word, queue: deque[Word]) -> Directive:
    name, equals, value = word.text[2:].partition("=")
    if not name.isascii():
        raise _stray(word)
    directive = with_full_name(Directive(name, value if equals else None, word.line))
    return _with_next_word(directive, queue)


def _short_options(word: Word, queue: deque[Word]) -> Iterator[Directive]:
    if (name := word.text[1:].partition("=")[0]) in OPTIONS:
        # getopt would read -mem=4G as -m em=4G, and -job-name=x as an unknown -j.
        raise ScriptError(f"Line {word.line}: {shown(word.text)} lacks a dash. Write --{name}.")
    for index, letter in enumerate(word.text[1:], 2):
        if not (letter.isascii() and letter.isalpha()):
            raise _stray(word)
        name = SHORT_NAMES.get(letter, letter)
        if name in OPTIONS and OPTIONS[name].arity is Arity.FLAG:
            yield Directive(name, None, word.line)
        else:
            yield _with_next_word(Directive(name, word.text[index:] or None, word.line), queue)
            return


def _with_next_word(directive: Directive, queue: deque[Word]) -> Directive:
    if directive.value is not None or not queue:
        return directive
    following = queue[0]
    if option := OPTIONS.get(directive.name):
        # sbatch would swallow the next line's option as the value, which nobody means.
        swallows = following.line != directive.line and following.text.startswith("-")
        takes = option.arity is Arity.VALUE and not swallows
    else:
        takes = following.line == directive.line and not following.text.startswith("-")
    if takes and following.text == "=":
        raise _stray(following)
    return replace(directive, value=queue.popleft().text) if takes else directive


def _stray(word: Word) -> ScriptError:
    if word.text.lower() in ("hetjob", "packjob", ":"):
        return ScriptError(
            f"Line {word.line}: '{word.text}' starts a heterogeneous job, which Moorage can't run. "
            "Submit each component as its own workload."
        )
    if word.text.isascii():
        fix = "Write --name=value with no spaces, quote a value that has spaces, and start a comment with #."
    else:
        fix = "It has a character that isn't ASCII: retype its dashes, quotes and spaces."
    return ScriptError(f"Line {word.line}: '{shown(word.text)}' isn't an option. {fix}")
