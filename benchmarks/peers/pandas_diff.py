"""What a user would write in place of `crawler diff OLD NEW --max-loss 10% --max-share 1%`."""

import sys

import numpy as np
import pandas as pd


def read_counts(path: str) -> pd.DataFrame:
    options = {"dtype": {"term": str}, "keep_default_na": False, "na_values": {"count": ["", "-1"]}}
    if path.endswith(".jsonl"):
        frame = pd.read_json(path, lines=True, dtype={"term": str})[["term", "count"]]
    elif ".csv" in path:
        frame = pd.read_csv(path, usecols=["term", "count"], **options)
    else:
        frame = pd.read_csv(path, sep="|", names=["term", "count"], quoting=3, **options)
    return frame.drop_duplicates("term")


def main(old_path: str, new_path: str) -> int:
    frame = read_counts(old_path).rename(columns={"count": "old"})
    frame = frame.merge(
        read_counts(new_path).rename(columns={"count": "new"}), "outer", on="term", indicator=True
    )
    old, new = frame["old"], frame["new"]
    conditions = {
        "removed": frame["_merge"] == "left_only",
        "failed": new.isna() | (old.isna() & (frame["_merge"] == "both")),
        "added": old.isna(),
        "same": old == new,
        "lost": new == 0,
        "found": old == 0,
        "down": new < old,
    }
    codes = np.select(list(conditions.values()), range(len(conditions)), len(conditions))
    frame["change"] = pd.Categorical.from_codes(codes, [*conditions, "up"])
    frame["rank"] = np.array([3, 2, 4, 5, 0, 1, 1, 1])[codes]
    is_regression = new.isna() | ((old - new) * 10 > old)
    share = is_regression.sum() / (is_regression | old.notna()).sum()
    print(frame["change"].value_counts(), share, file=sys.stderr)

    frame = frame[frame["change"] != "same"].copy()
    frame["delta"] = frame["new"] - frame["old"]
    frame["ratio"] = frame["new"] / frame["old"].where(frame["old"] > 0)
    frame["size"] = frame["delta"].abs().fillna(frame["old"]).fillna(frame["new"]).fillna(0)
    # An outer merge sorts by term, and this sort is stable.
    frame = frame.sort_values(["rank", "size"], ascending=[True, False], kind="stable")
    frame = frame.astype({"old": "Int64", "new": "Int64", "delta": "Int64"})
    frame.to_csv(sys.stdout, columns=["term", "old", "new", "delta", "ratio", "change"], index=False)
    return int(share > 0.01)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
