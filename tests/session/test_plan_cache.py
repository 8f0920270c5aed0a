from opweave.session.plan.cache import MAX_PLANS, MAX_RECURRING_PLANS, PlanCache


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
    assert misses(cache, [*keys] * 10) == 4


def test_recurring_requests_grow_it_only_so_far():
    cache, keys = PlanCache(), range(MAX_RECURRING_PLANS + 200)
    assert 200 <= min(misses(cache, keys) for _ in range(4)) < len(keys) // 4
    assert sum(cache.get(key) is not None for key in keys) == MAX_RECURRING_PLANS


def test_a_busy_plan_outlives_any_number_of_single_requests():
    cache = PlanCache()
    assert misses(cache, (key for single in range(2000) for key in ("busy", single))) == 2001
    assert sum(cache.get(key) is not None for key in range(2000)) == MAX_PLANS - 1
