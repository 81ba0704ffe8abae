from rig import cli, cli_json


def test_the_budget_command_says_what_was_spent_in_plain_words(processes):
    site = processes.site()
    cli("enroll", site.folder, "supplier", "acme", "--handler", "echo=cat")
    cli("enroll", site.folder, "device", "pi", "--context", "0.2,0.7")
    processes.hushmatch("run", site.path("manager"), site.path("acme"))
    assert "Nothing has been released" in cli("budget", site.path("pi")).out
    for _ in range(2):
        cli("offload", site.path("pi"), "echo")
    spent = cli_json("budget", site.path("pi"))
    assert (spent["releases"], spent["epsilon_today"], spent["epsilon_lifetime"], spent["lifetime_budget"]) == (
        1,
        3,
        3,
        12,
    )
    assert 7.9 < spent["next_release_s"] / 3600 <= 8 and "at most 95.3%" in spent["meaning"]
    assert "3 of 9" in cli("budget", site.path("pi")).out
    assert "keep a ledger" in cli("budget", site.path("manager"), ok=False).err
