"""The bot's loop: deliveries become reviews, reviews become jobs and writes, and writes are sent.

All that it has yet to do is in SQL, so any step may fail or be cut short, and is tried again. Of a
lab's service processes, one at a time has the lead and takes these steps.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from kvet_service.github import events, sending
from kvet_service.github.api import Api, Failed, Refused, Unavailable
from kvet_service.github.intake import Intake
from kvet_service.github.progress import Progress
from kvet_service.github.reporting import Reporter
from kvet_service.github.repository import Repository
from kvet_service.github.review_jobs import ReviewJobs
from kvet_service.github.reviews import Change, Review
from kvet_service.github.settings import BotSettings
from kvet_service.store.bot_lead import Lead, LeadLost
from kvet_service.store.database import Database, is_outage
from kvet_service.store.inbox import Inbox, Received
from kvet_service.store.jobs import QueueFull
from kvet_service.store.outbox import Outbox
from kvet_service.store.reviews import Reviews

log = logging.getLogger(__name__)

TICK_S = 0.5
BETWEEN_WRITES_S = 1.0  # as GitHub asks
LONGEST_PAUSE_S = 300
# An admin has about a day to mend the cause of a refusal. A review can tell it, so it ends sooner.
MOST_ATTEMPTS, REVIEW_ATTEMPTS = 300, 6
# About an hour, after which GitHub's errors are more likely this request's than an outage.
FAILED_ATTEMPTS = 20


class Bot:
    def __init__(
        self,
        settings: BotSettings,
        database: Database,
        jobs: ReviewJobs,
        clock: Callable[[], float],
    ) -> None:
        self.settings, self._jobs, self._clock = settings, jobs, clock
        self._lead = Lead(database, clock)
        self._inbox = Inbox(database, self._lead, clock)
        self._reviews = Reviews(database, self._lead, clock)
        self._outbox = Outbox(database, self._lead, clock)
        self._api = Api(settings, self._lead, clock)
        self._reporter = Reporter(settings)
        self._progress = Progress(settings, self._jobs, self._reporter)
        self._next_write = clock() + BETWEEN_WRITES_S
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="github", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(5)

    def receive(self, delivery_id: str, event: str, payload: bytes) -> str:
        """Stores a signed delivery, in any process. The answer shows in the App's settings."""
        if (delivery := events.read(event, payload)) is None:
            return "ignored: it asks nothing of the bot"
        if not self.settings.allows(delivery.repository):
            return f"ignored: KVET_GITHUB_REPOSITORIES does not allow {delivery.repository}"
        if delivery.installation is None:
            return "ignored: it comes from a repository's webhook, not from the App"
        return "stored" if self._inbox.add(delivery_id, delivery) else "ignored: it came before"

    def step(self) -> bool:
        """Does what is due, and says whether there was anything."""
        if not self._lead.take():
            return False
        due = self._inbox.due()
        for received in due:
            self._take(received)
        advanced = [self._advance(*open_review) for open_review in self._reviews.due()]
        return any([self._send(), due, *advanced])

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                busy = self.step()
            except Exception as error:
                log.warning("the GitHub bot's step was cut short: %s", error)
                busy = False
            self._stopping.wait(0 if busy else TICK_S)
        self._api.close()
        with suppress(Exception):  # if the database is away, the lead runs out by itself
            self._lead.resign()

    def _take(self, received: Received) -> None:
        delivery = received.delivery
        assert delivery.installation
        repository = Repository(self._api, delivery.repository, delivery.installation)
        intake = Intake(repository, self._reviews, self._jobs, self._reporter)
        try:
            change = intake.take(delivery, received.attempts)
        except Exception as error:
            what = f"delivery {received.id}"
            if retry_at := self._retry_at(what, error, received.attempts, MOST_ATTEMPTS):
                self._inbox.postpone(received.id, retry_at)
                return
            change = Change()
        self._reviews.apply(change, done=received.id)

    def _advance(self, review: Review, attempts: int) -> bool:
        repository = Repository(self._api, review.repository, review.installation)
        try:
            change = self._progress.advance(review, repository)
        except Exception as error:
            what = f"{review.subject} of {review.repository}"
            if retry_at := self._retry_at(what, error, attempts, REVIEW_ATTEMPTS):
                self._reviews.postpone(review.id, retry_at)
                return True
            self._jobs.cancel(review)
            cause = str(error) if isinstance(error, Refused | Failed) else "See the lab's log."
            change = self._reporter.given_up(review, cause)
        if change:
            self._reviews.apply(change)
        return change is not None

    def _send(self) -> bool:
        if self._clock() < self._next_write or not (waiting := self._outbox.begin_next()):
            return False
        write, retry_at = waiting.write, None
        repository = Repository(self._api, write.repository, write.installation)
        try:
            sending.send(waiting, repository, self._outbox)
        except Exception as error:
            retry_at = self._retry_at(write.line, error, waiting.attempts, MOST_ATTEMPTS)
        self._next_write = self._clock() + BETWEEN_WRITES_S
        self._outbox.end(waiting.number, retry_at)
        return True

    def _retry_at(self, what: str, error: Exception, attempts: int, most: int) -> float | None:
        """None to give up, which a rate limit or a GitHub out of reach never comes to."""
        if isinstance(error, LeadLost) or is_outage(error):
            raise error
        passing = isinstance(error, Unavailable | QueueFull)
        unforeseen = None if passing or isinstance(error, Refused) else error
        if isinstance(error, Failed):
            passing, most = False, max(most, FAILED_ATTEMPTS)
        if not passing and attempts >= most:
            log.error("gave up %s: %s", what, error, exc_info=unforeseen)
            return None
        log.warning("%s has to wait: %s", what, error, exc_info=unforeseen)
        soonest = error.until if isinstance(error, Unavailable) else 0
        return max(soonest, self._clock() + min(2 << min(attempts, 10), LONGEST_PAUSE_S))
