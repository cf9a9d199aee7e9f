"""Posts notices in order from a thread of its own, so that no receiver can hold a run up."""

from __future__ import annotations

import contextlib
import json
import queue
import threading
import time
from pathlib import Path

from .. import files
from ..files import Json
from ..folder import RunFolder

TIMEOUT = 5.0
PAUSES = (0.5, 2.0)  # before the second and third try
LAST_WAIT = 8.0  # for those that are unsent when the runner leaves


def post(url: str, notice: Json) -> str:
    """Why it was not delivered, or nothing. It is tried again only if it surely was not taken."""
    import http.client
    import urllib.error
    import urllib.request

    headers = {"Content-Type": "application/json", "User-Agent": "trainstack"}
    for pause in (*PAUSES, None):
        try:
            request = urllib.request.Request(url, json.dumps(notice).encode(), headers)
            urllib.request.urlopen(request, timeout=TIMEOUT).close()
            return ""
        except urllib.error.HTTPError as error:
            failure, again = f"it answered {error.code}", error.code in (429, 500, 502, 503)
        except urllib.error.URLError as error:  # before the request was whole
            failure, again = str(error.reason), True
        except (OSError, ValueError, http.client.HTTPException) as error:
            failure, again = f"it gave no answer ({type(error).__name__})", False
        if not again or pause is None:
            break
        time.sleep(pause)
    return failure


class Sender:
    def __init__(self, url: str, folder: RunFolder) -> None:
        self._url = url
        self._folder = folder
        self._waiting: queue.Queue[tuple[Path, Json] | None] = queue.Queue()
        self._thread = threading.Thread(target=self._keep_sending, daemon=True)
        self._thread.start()

    def send(self, mark: Path, notice: Json) -> None:
        """Of all the nodes and attempts, only the one that makes the mark sends it."""
        self._waiting.put((mark, notice))

    def _warn(self, failure: str) -> None:
        text = (
            f"A notice was not delivered: {failure}. Check notify.url, and that the run's nodes can reach it."
        )
        self._folder.warn("notice-failed", text)

    def _keep_sending(self) -> None:
        for mark, notice in iter(self._waiting.get, None):
            is_first = True
            with contextlib.suppress(OSError):  # a run whose storage has failed is worth a notice too
                files.make_folder(mark.parent)
                is_first = files.claim(mark, {})
            if is_first and (failure := post(self._url, notice)):
                self._warn(failure)

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(LAST_WAIT)
        if self._thread.is_alive():
            self._warn("it did not answer in time")
