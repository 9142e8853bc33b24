from crawler.count.config import Search
from crawler.count.http.client import HttpClient
from crawler.count.http.request import RequestBuilder, RequestTemplate


def create_builder(url, environ=None, **template):
    return RequestBuilder(RequestTemplate(url, **template), environ or {})


async def send_once(url, term="a", *, one_off=False, headers=None, data=None, **options):
    async with HttpClient(Search(**options), one_off=one_off) as client:
        return await client.send(create_builder(url, headers=headers or {}, data=data).build(term))
