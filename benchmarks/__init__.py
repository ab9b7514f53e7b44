"""Times imagelint beside other tools: python -m benchmarks.run"""
