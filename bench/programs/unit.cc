/* One unit of a large C++ program, with the usual depth of inlining. The benchmark links many
 * copies of it, and each adds itself to the list of units.c. */
#include <algorithm>
#include <functional>
#include <map>
#include <regex>
#include <string>
#include <unordered_map>
#include <vector>

extern "C" void add_unit(long (*work)(long));

static long work(long seed)
{
	std::map<std::string, long> by_name;
	std::unordered_map<long, std::string> by_number;
	std::vector<std::string> words;
	const std::regex pattern("([a-z]+)([0-4]+)");
	long sum = 0;

	for (long i = 0; i < 300; i++) {
		long number = (seed + i) * 2654435761 % 1000;

		words.push_back("word" + std::to_string(number));
		by_name[words.back()] += i;
		by_number.emplace(number, words.back());
	}
	std::sort(words.begin(), words.end(), std::greater<>());
	for (const auto &[number, word] : by_number)
		sum += by_name[word] + (number % 8 == 0 && std::regex_match(word, pattern));
	return sum;
}

__attribute__((constructor)) static void join(void)
{
	add_unit(work);
}
