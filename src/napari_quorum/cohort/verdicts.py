"""The reviews of one scan. Each belongs to one result, and none is lost to a later one."""

import getpass
import hashlib
import uuid
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypedDict

_SEPARATOR = " | "


class Review(TypedDict):
    """A verdict and a comment, as ``study.json`` keeps them. Either may be empty."""

    id: str
    result: str | None
    """The id of the result that was seen; None for a scan that had none."""
    scan: str | None
    """The fingerprint of that result's scan."""
    reviewer: str | None
    """A hash of the login name. Version 0.2.0 kept none."""
    verdict: str
    comment: str
    is_replaced: bool


class Seen(NamedTuple):
    """What a reviewer had in front of them."""

    result: str | None
    scan: str | None
    reviews: Collection[str] = ()
    """The ids of the reviews that the scan had then."""


def add_review(
    reviews: list[Review], seen: Seen, own: set[str], verdict: str | None, comment: str | None
) -> None:
    """Record a review of the result that was seen. None leaves a verdict or a comment as it is.

    ``own`` has the ids of the reviews of this sitting, which are changed in place, and gains the
    new one. A review that was seen, and was made under the same login, is kept as replaced. Any
    other is a second opinion, and stands beside the new one.
    """
    reviewer = _reviewer()
    revised = [
        review
        for review in _standing(reviews, seen.result)
        if review["id"] in own
        or (review["id"] in seen.reviews and review["reviewer"] in (reviewer, None))
    ]
    if verdict is None and len(_verdicts(revised)) > 1:  # a comment settles no disagreement
        revised = [review for review in revised if review["id"] in own]
    if comment is None:
        comment = _join(review["comment"] for review in revised)
    else:  # a dock sends back the whole text that it showed
        for quotation in sorted(_quotations(reviews, seen), key=len, reverse=True):
            comment = comment.replace(quotation, "")
    new = Review(
        id=uuid.uuid4().hex,
        result=seen.result,
        scan=seen.scan,
        reviewer=reviewer,
        verdict="".join(_verdicts(revised)) if verdict is None else verdict,
        comment=_join([comment]),
        is_replaced=False,
    )
    for review in revised:
        review["is_replaced"] = True
        if review["id"] in own:
            reviews.remove(review)
    if new["verdict"] or new["comment"]:
        reviews.append(new)
        own.add(new["id"])


def _reviewer() -> str:
    try:
        login = getpass.getuser()
    except (KeyError, OSError):  # a user in a container may have no name
        login = ""
    return hashlib.sha256(login.encode(errors="replace")).hexdigest()[:8]


def carry_comment(reviews: list[Review], own: set[str], old: Seen, new: Seen) -> None:
    """A reviewer's note follows their own corrections, as long as they have given no verdict."""
    for review in _standing(reviews, old.result):
        if review["id"] in own and not review["verdict"]:
            review["result"] = new.result


class Opinion(NamedTuple):
    """What a row says of its reviews."""

    verdict: str
    """Of the row's own result; empty where there is none, or the reviewers disagree."""
    comment: str
    """The comments on that result, and then every other review, marked as what it is."""
    is_disputed: bool


def sum_up(reviews: Sequence[Review], shown: Seen) -> Opinion:
    """The reviews, as the row of the result ``shown`` gives them."""
    standing = _standing(reviews, shown.result)
    if len(_verdicts(standing)) > 1:
        return Opinion("", _join(_quotations(reviews, shown)), True)
    comments = [review["comment"] for review in standing]
    return Opinion(
        "".join(_verdicts(standing)), _join([*comments, *_quotations(reviews, shown)]), False
    )


def _quotations(reviews: Sequence[Review], shown: Seen) -> list[str]:
    """The reviews that are not simply the row's verdict and comment, the newest first."""
    standing = _standing(reviews, shown.result)
    verdicts, comments = _verdicts(standing), _join(review["comment"] for review in standing)
    quotations = []
    for review in reversed(reviews):
        verdict, comment = review["verdict"], review["comment"]
        if review["result"] != shown.result:
            is_other_scan = review["scan"] and shown.scan and review["scan"] != shown.scan
            kind = "Of an earlier scan" if is_other_scan else "Of an earlier result"
        elif review["is_replaced"]:  # say only what the standing reviews do not say
            kind, verdict = "Replaced", "" if verdict in verdicts else verdict
            comment = "" if comment in comments else comment
        elif len(verdicts) > 1:
            kind = "One reviewer"
        else:
            continue
        if said := "; ".join(filter(None, (verdict, *comment.split(_SEPARATOR)))):
            quotations.append(f"{kind}: {said}")
    return quotations


def _standing(reviews: Iterable[Review], result: str | None) -> list[Review]:
    return [one for one in reviews if one["result"] == result and not one["is_replaced"]]


def _verdicts(reviews: Iterable[Review]) -> set[str]:
    return {review["verdict"] for review in reviews} - {""}


def _join(texts: Iterable[str]) -> str:
    """One text, in which no part is empty or comes twice."""
    parts = (part.strip() for text in texts for part in text.split(_SEPARATOR))
    return _SEPARATOR.join(filter(None, dict.fromkeys(parts)))
