"""What gpupool reads of Python, and its calls into it, in each version."""

import re

from tests.support import FORKS_ARE_UNSAFE, in_each_python, not_applicable
from tests.tensors.stand_in import JOBS, NO_RECLAIM, WithJobs, line_of


class ThisPython(WithJobs):
    def test_a_verdict(self):
        self.assertIn(f"What {line_of('the leak')}leak", self.job("leak", 1).stderr)

    def test_new_code_at_the_address_of_dead_code_has_its_own_lines(self):
        told = self.job("code_in_the_place_of_other_code", 1).stderr
        self.assertEqual(set(re.findall(r"(\d+) MiB .* made.py:", told)), {"100"})

    def test_the_inspector(self):
        self.assertIn("CuPy keeps 600 MiB", self.job("cached_by_cupy", 1, **NO_RECLAIM).stderr)
        self.job("watches_the_collector")

    @not_applicable(FORKS_ARE_UNSAFE, "AddressSanitizer's locks do not survive a fork")
    def test_a_fork_during_an_inspection(self):
        self.job("forks_during_an_inspection")

    def test_the_programs_choice_for_the_collector_stands(self):
        self.job("sets_the_collector_during_an_inspection")

    def test_a_flush(self):
        self.jobs = JOBS.with_name("rescues.py")
        self.job("after_both")
        self.assertEqual(self.job("exit_during_a_flush").stdout, "whole\n")

    def test_the_end_of_a_spill(self):
        self.jobs = JOBS.with_name("spikes.py")
        self.assertIn("has stopped", self.job("spike", GPUPOOL_SPILL="600M").stderr)


globals().update(in_each_python(ThisPython))
