from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from kvet_service import errors
from kvet_service.access import Authentication
from kvet_service.bodies import Bodies
from kvet_service.lab import Lab
from kvet_service.metrics import Timed
from kvet_service.outages import Outages
from kvet_service.pages.gateway import Pages
from kvet_service.routes import batches, github, health, jobs, metrics, ops, tokens, workers
from kvet_service.settings import ServiceSettings


def create_app(settings: ServiceSettings) -> FastAPI:
    lab = Lab(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        lab.start()
        yield
        lab.stop()

    app = FastAPI(
        title="kernelvet",
        summary="Tests GPU kernels under sanitizers and tracers, and says which line is wrong.",
        version="1",
        lifespan=lifespan,
        openapi_url=None,  # the pages serve it, and its reference
    )
    app.state.lab = lab
    for resource in (jobs, batches, ops, workers, tokens, github, health, metrics):
        app.include_router(resource.router)
    errors.install(app)
    app.add_middleware(Bodies)
    app.add_middleware(Authentication, tokens=lab.tokens)
    app.add_middleware(Pages, api=app)
    app.add_middleware(Outages)
    app.add_middleware(Timed, metrics=lab.metrics)
    return app
