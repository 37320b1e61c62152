"""Made-up results in each of llama-bench's formats."""

import json

HEAD = "| model | size | params | backend | ngl | test | t/s |\n| --- | --: | --: | --- | --: | --: | --: |\n"
FIELDS = {
    "build_commit": "abc1234",
    "gpu_info": "Orin",
    "backends": "CUDA",
    "model_type": "llama 1B Q4_K - Medium",
    "model_size": 799862912,
    "model_n_params": 1235814432,
    "n_gpu_layers": 99,
    "flash_attn": False,
}


def rows(decode=30.0, **changes):
    """Made-up figures in llama-bench's shape."""
    return [
        FIELDS
        | changes
        | {"n_prompt": pp, "n_gen": tg, "avg_ns": round((pp + tg) / ts * 1e9), "avg_ts": ts, "stddev_ts": ts / 500}
        for pp, tg, ts in [(512, 0, 900.123456), (0, 128, decode)]
    ]


def as_markdown(rows):
    lines = [
        f"| {r['model_type']} | {r['model_size'] / 2**20:.2f} MiB | 1.24 B | {r['backends']} | "
        f"{r['n_gpu_layers']} | "
        f"{'pp512' if r['n_prompt'] else 'tg128'} | {r['avg_ts']:.2f} ± {r['stddev_ts']:.2f} |\n"
        for r in rows
    ]
    return f"{HEAD}{''.join(lines)}\nbuild: {rows[0]['build_commit']} (1)\n"


def _values(row):
    return [f"{value:f}" if isinstance(value, float) else value for value in row.values()]


def as_csv(rows):
    return "".join([",".join(rows[0]) + "\n", *(",".join(f'"{v}"' for v in _values(row)) + "\n" for row in rows)])


def as_jsonl(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def as_sql(rows):
    lines = ["CREATE TABLE IF NOT EXISTS llama_bench (", ",\n".join(f"  {name} TEXT" for name in rows[0]), ");", ""]
    for row in rows:
        values = ", ".join(f"'{value}'" for value in _values(row))
        lines.append(f"INSERT INTO llama_bench ({', '.join(row)}) VALUES ({values});")
    return "\n".join([*lines, ""])


FORMS = {
    "json": lambda rows: json.dumps(rows, indent=2) + "\n",
    "jsonl": as_jsonl,
    "sql": as_sql,
    "csv": as_csv,
    "spreadsheet": lambda rows: "\ufeffsep=;\r\n" + as_csv(rows).replace('"', "").replace(",", ";").replace(".", ","),
    "markdown": as_markdown,
}
STDERR = "ggml_cuda_init: found 1 CUDA devices:\n  Device 0: Orin, compute capability 8.7, VMM: yes, VRAM: 7607 MiB\n"
