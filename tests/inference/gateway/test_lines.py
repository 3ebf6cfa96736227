from collections import Counter

from inference.gateway.directory import Account, Grant
from inference.gateway.lines import Line


class Turn:
    def __init__(self, called, waiter):
        self.called, self.waiter = called, waiter

    def done(self):
        return False

    def set_result(self, _):
        self.called.append(self.waiter)


class Queue:
    def __init__(self):
        self.line, self.called = Line(), []

    def join(self, tenant, count, *, priority=50, project=None, background=False):
        account = Account(project=project or tenant, slug="main", tenant=tenant, priority=priority)
        for _ in range(count):
            waiter = self.line.join(Grant(key=1, account=account, expires=0, background=background), 9999, 0)
            waiter.turn = Turn(self.called, waiter)
        return waiter

    def serve(self, count):
        served = []
        for _ in range(count):
            self.line.call_next(1, 0)
            self.line.leave(waiter := self.called.pop(), served=True)
            served.append(waiter.flow.tenant)
        return served


def test_tenants_share_in_proportion_to_their_priority_however_many_projects_they_have():
    queue = Queue()
    for project in (10, 11, 12):
        queue.join(1, 100, priority=19, project=project)
    queue.join(2, 300, priority=79)
    shares = Counter(queue.serve(100))
    assert abs(shares[1] - 20) <= 1


def test_a_latecomer_gets_its_share_from_then_on_and_no_credit_for_the_past():
    queue = Queue()
    queue.join(1, 500)
    queue.serve(200)
    queue.join(2, 500)
    assert abs(queue.serve(20).count(2) - 10) <= 1


def test_an_evaluation_waits_for_everyone_else():
    queue = Queue()
    queue.join(1, 2, priority=100, background=True)
    queue.join(2, 3, priority=0)
    assert queue.serve(5) == [2, 2, 2, 1, 1]


def test_a_project_that_waits_for_its_own_budget_holds_up_nobody_and_is_no_call_for_replicas():
    queue = Queue()
    queue.join(1, 5).flow.resumes = 1
    queue.join(2, 2)
    assert queue.line.pressure(0.5)[0] == 2
    assert queue.serve(2) == [2, 2]
    queue.line.resume(1)
    assert queue.serve(1) == [1]
