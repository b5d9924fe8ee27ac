from fastapi import APIRouter

router = APIRouter(prefix="/v1/github", tags=["github"])
