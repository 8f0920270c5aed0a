from opweave.session.plan.cache import MAX_PLANS, PlanCache


def misses(cache, keys):
    count = 0
    for key in keys:
        if cache.get(key) is None:
            cache.add(key, object())
            count += 1
    return count


def test_a_few_requests_too_many_cost_a_few_misses():
    cache, keys = PlanCache(), range(MAX_PLANS + 4)
    assert misses(cache, keys) == len(keys)
    assert 4 * 10 <= misses(cache, [*keys] * 10) <= 25 * 10


def test_a_busy_plan_outlives_any_number_of_single_requests():
    cache = PlanCache()
    assert misses(cache, (key for single in range(2000) for key in ("busy", single))) == 2001
    assert sum(cache.get(key) is not None for key in range(2000)) == MAX_PLANS - 1
