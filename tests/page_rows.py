"""The data of the page's tests, with and without a browser."""

# What a tiny model learns in a few steps: to answer "the door" under the system prompt "yes".
ROWS = [
    {
        "messages": [
            {"role": "system", "content": "yes"},
            {"role": "user", "content": word},
            {"role": "assistant", "content": "the door"},
        ]
    }
    for word in ["cat", "dog", "mat", "rain", "one", "two", "three"]
]
