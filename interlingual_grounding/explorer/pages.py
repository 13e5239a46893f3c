"""What the views share: errors to display, pagination, and results that are kept between two requests."""

import secrets
from collections import OrderedDict
from dataclasses import dataclass
from threading import Lock
from urllib.parse import urlencode

import flask
from werkzeug.exceptions import NotFound

from ..errors import InputError, UnknownWordError

USER_ERRORS = InputError, UnknownWordError
model_lock = Lock()  # a model builds its search indexes on first use, which two threads would both do


@dataclass(frozen=True)
class Page:
    """The part of a list that the argument `page` of the request selects."""

    item_count: int
    page_size: int

    @property
    def page_count(self) -> int:
        return max(1, -(-self.item_count // self.page_size))

    @property
    def page_number(self) -> int:
        return min(max(flask.request.args.get("page", 1, int), 1), self.page_count)

    @property
    def indices(self) -> range:
        return range(self.item_count)[(self.page_number - 1) * self.page_size : self.page_number * self.page_size]

    def get_url(self, number: int) -> str:
        return "?" + urlencode({**flask.request.args, "page": number})


class RecentResults[T]:
    """The latest results of uploads, under random keys for their addresses."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._results = capacity, OrderedDict[str, T]()

    def add_result(self, result: T) -> str:
        self._results[key := secrets.token_urlsafe(9)] = result
        if len(self._results) > self._capacity:
            self._results.popitem(last=False)
        return key

    def get_result(self, key: str) -> T:
        if (result := self._results.get(key)) is None:
            raise NotFound("This result is no longer in memory. Submit its list or photo again.")
        return result
