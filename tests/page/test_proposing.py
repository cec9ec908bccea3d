"""Propose, against a real Gitea."""

import pytest
from playwright.sync_api import expect

from tests.features.team.conftest import Hosted
from tests.page.conftest import Delay, button
from tests.support.shell import wait_for


@pytest.fixture
def hosted(tmp_path, model, gitea):
    team = Hosted(tmp_path, model, gitea).begin()
    team.push("main", {"harness.yaml": "format: 1\nadopt: pr\n"})
    return team


def propose(page, link, edit):
    page.goto(f"{link}#/edits/{edit.id}")
    button(page, "Run the gate").click()
    expect(page.locator(".edit")).to_contain_text("static passed")
    slow = Delay(page, "**/propose")
    button(page, "Propose").click()
    slow.wait()
    expect(button(page, "Propose")).to_be_disabled()
    slow.release()
    expect(page.locator("main")).to_contain_text("Opened: ")
    page.goto(f"{link}#/edits/{edit.id}")
    page.reload()


def decide(page, deed, reason):
    button(page, f"{deed}…").click()
    page.keyboard.type(reason)
    button(page, deed).click()


def test_a_proposed_edit_keeps_its_link_and_rejecting_it_closes_the_request(hosted, page, serve):
    ana = hosted.clone("ana")
    propose(page, serve(*ana.place), ana.memory("orders", "Orders use semicolons."))
    expect(page.locator(".meta .badge")).to_have_text("proposed")
    expect(page.locator(".edit a[href$='/pulls/1']").first).to_be_visible()
    decide(page, "Reject", "Too narrow.")
    wait_for(lambda: hosted.request(1)["state"] == "closed")


def test_reverting_a_merged_edit_says_that_it_must_be_pushed(hosted, page, serve):
    ana = hosted.clone("ana")
    propose(page, serve(*ana.place), ana.memory("orders", "Orders use semicolons."))
    hosted.squash(1)
    ana("sync")
    decide(page, "Revert", "Commas again.")
    expect(page.locator(".meta .badge")).to_have_text("reverted")
    page.reload()
    expect(page.locator(".edit")).to_contain_text("Push the revert's commit")
