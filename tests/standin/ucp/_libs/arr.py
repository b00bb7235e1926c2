Array = memoryview
