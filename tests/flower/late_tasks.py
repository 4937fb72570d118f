from celery_allot import Allot
from tests.flower.late import app

Allot(app)
