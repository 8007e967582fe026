"""List prices and context windows, from the data that genai-prices bundles. Nothing is fetched."""

from datetime import UTC, datetime
from functools import cache

from gitbus.format.usage import NANODOLLARS
from gitbus_registry.runtimes.transcripts import Response


def cost_of(response: Response) -> int | None:
    """Return a response's price in nanodollars, or None if its model's is unknown."""
    import genai_prices  # slow to import, and many committers never need it

    tokens = {
        "input_tokens": response.input,
        "output_tokens": response.output,
        "cache_read_tokens": response.cached,
        "cache_write_tokens": response.written,
        "cache_write_1h_tokens": response.written_for_an_hour,
    }
    try:
        usage, when = genai_prices.Usage(**tokens), datetime.fromtimestamp(response.time, UTC)
        price = genai_prices.calc_price(usage, response.model, genai_request_timestamp=when)
    except (LookupError, ValueError):  # the second is for counts that contradict each other
        return None
    return round(price.total_price * NANODOLLARS)


@cache
def context_window(model: str) -> int | None:
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model).model.context_window
    except LookupError:
        return None
