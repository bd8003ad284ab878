#pragma once

void run_grow_tests(const char* memory);
