// count WORD: counts the lines of stdin that are WORD, and exits with 3 if there are none.
#include <cstdlib>
#include <iostream>
#include <string>

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  int count = 0;
  for (std::string line; std::getline(std::cin, line);) count += line == argv[1];
  const char *job = std::getenv("GPUWASM_INDEX");
  std::cout << "job " << (job ? job : "0") << ": " << count << ' ' << argv[1] << '\n';
  return count ? 0 : 3;
}
