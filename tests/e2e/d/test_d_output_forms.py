"""agghist, aggpack, aggzoom and oformat."""

import json

from scripts import output

COUNTS = 'BEGIN { @["few", 1] = sum(10); @["many", 2] = sum(30); }'
SPREAD = ('BEGIN { @["low"] = quantize(1, 90); @["low"] = quantize(2, 10); '
          '@["high"] = quantize(16, 5); }')


def lines(lab, script, *options, env=None):
    flags = [word for option in options for word in ("-x", option)]
    text = lab.sonde("-qn", script, "-n", "BEGIN { exit(0); }", *flags, env=env).stdout
    return [line.rstrip() for line in text.splitlines() if line]


def test_agghist_draws_each_keys_share(lab):
    assert lines(lab, COUNTS, "agghist") == [
        "             key  ------------- Distribution ------------- count",
        "           few 1 |" + ("@" * 10).ljust(40) + " 10",
        "          many 2 |" + ("@" * 30).ljust(40) + " 30"]
    assert "|" + "@" * 40 + " 30" in lines(lab, COUNTS, "agghist", "aggzoom")[-1]


def test_aggpack_puts_all_keys_on_one_scale(lab):
    assert lines(lab, SPREAD, "aggpack", env={"LC_ALL": "C"}) == [
        "             key  min .-------. max | count",
        "            high    0 :     X : 32  | 5",
        "             low    0 : X_    : 32  | 100"]
    assert lines(lab, SPREAD, "aggpack", env={"LC_ALL": "C.UTF-8"})[-1].endswith(
        ": ▇▂    : 32  | 100")


def test_a_format_is_not_drawn(lab):
    script = COUNTS + ' BEGIN { printa("%s %d %@d,", @); }'
    assert output(lab, script, "-x", "agghist") == "few 1 10,many 2 30,"


def test_json_has_a_document_on_each_line(lab):
    script = r"""
        BEGIN { trace(-1); trace((uint64_t)-1); printf("%s %d\n", "a\"\033\377", 7); }
        BEGIN { @a["x", 1] = avg(4); @h = lquantize(99, 0, 10, 1); @h = lquantize(3, 0, 10, 1, 2); }
        BEGIN { printa("%s %d %@d", @a); }"""
    traced, printed, last = (json.loads(line)["dtrace"]["probes"][0]
                             for line in lines(lab, script, "oformat=json"))
    assert (traced["provider"], traced["name"]) == ("dtrace", "BEGIN")
    assert traced["output"] == [{"value": -1}, {"value": 2**64 - 1},
                                {"message": 'a"\x1b\\xff 7\n'}, {"value": 'a"\x1b\\xff'},
                                {"value": 7}]
    assert printed["output"] == [{"aggregation-name": "@a",
                                  "aggregation-data": [{"keys": ["x", 1], "average": 4}]}]
    assert last["output"][0]["aggregation-data"] == [{"keys": [], "buckets": [
        {"value": 3, "count": 2}, {"value": 10, "operator": ">=", "count": 1}]}]
